package produce

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	// stallAfter is how long a relay's call may go without an acknowledgement before it
	// leaves the partitions that are not answering behind.
	stallAfter = time.Second
	stallCheck = stallAfter / 10
	// firstStallAfter replaces it until the Producer's first acknowledgement, which takes
	// several connections and logins, and finds a broker that may have just started.
	firstStallAfter = 3 * stallAfter
)

var errStalled = errors.New("kafka: no acknowledgement, although the cluster answers")

// progress counts a call's acknowledged records.
type progress struct{ atomic.Int64 }

// watch ends a relay's call once nothing has been acknowledged for too long. Time spent on a
// quota does not count. If no broker answers, no partition is to blame and the call goes on.
func (r *router) watch(end context.CancelCauseFunc) {
	var seen int64
	var wasDown bool
	quietSince := time.Now().Add(-stallCheck)
	for ok := true; ok; ok = pause.For(r.ctx, stallCheck) {
		acknowledged := r.progress.Load()
		if acknowledged != seen || r.quota.throttledSince(time.Now()) {
			seen, quietSince = acknowledged, time.Now()
		}
		limit := stallAfter
		if seen == 0 && !r.hasSent.Load() {
			limit = firstStallAfter
		}
		switch quiet := time.Since(quietSince); {
		case quiet > r.timeout:
			end(context.DeadlineExceeded)
		case quiet > limit && !r.catchingUp:
			answers := r.clusterAnswers(r.ctx)
			// A cluster that has just come back gets time to take the records.
			if answers && !wasDown && r.progress.Load() == seen {
				end(errStalled)
			}
			if answers && wasDown {
				pause.For(r.ctx, stallAfter)
			}
			wasDown = !answers
		}
	}
}

// clusterAnswers asks all brokers at once, since any one of them may hang.
func (p *Producer) clusterAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, stallAfter)
	defer cancel()
	brokers := p.client.DiscoveredBrokers()
	answers := make(chan error, len(brokers))
	for _, broker := range brokers {
		go func() {
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{}
			_, err := request.RequestWith(ctx, broker)
			answers <- err
		}()
	}
	for range brokers {
		if <-answers == nil {
			return true
		}
	}
	return false
}

// timeoutReason says why a call that began at start ran out of time.
func (p *Producer) timeoutReason(cause error, start time.Time) error {
	switch {
	case errors.Is(cause, errStalled):
		return cause
	case p.quota.throttledSince(start):
		return fmt.Errorf("kafka: no acknowledgement within %s, as the quota of this user or client id is used up; raise it, or send less", p.timeout)
	}
	return fmt.Errorf("kafka: no acknowledgement within %s; check the brokers' health and addresses", p.timeout)
}
