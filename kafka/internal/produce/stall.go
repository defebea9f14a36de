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
	stallCheck = 250 * time.Millisecond
	// askAfter is how long a relay's call goes without an acknowledgement before each check asks
	// whether the cluster answers, and answerTimeout how long it has for that.
	askAfter      = time.Second
	answerTimeout = time.Second
	// After stallAnswers answers in a row with no acknowledgement, the call leaves its silent
	// partitions behind. That is about 3 seconds in all. Counting answers, and not time, gives
	// longer to a process or a cluster that is slow all over, or has just come back.
	stallAnswers = 8
)

var errStalled = errors.New("kafka: no acknowledgement, although the cluster answers")

// progress counts a call's acknowledged records.
type progress struct{ atomic.Int64 }

// watch ends a relay's call once nothing has been acknowledged for too long. Time spent on a
// quota does not count. If no broker answers, no partition is to blame and the call goes on.
func (r *router) watch(end context.CancelCauseFunc) {
	var seen int64
	var answers int
	quietSince := time.Now().Add(-stallCheck)
	for ok := true; ok; ok = pause.For(r.ctx, stallCheck) {
		acknowledged := r.progress.Load()
		if acknowledged != seen || r.quota.throttledSince(time.Now()) {
			seen, quietSince, answers = acknowledged, time.Now(), 0
		}
		switch quiet := time.Since(quietSince); {
		case quiet > r.timeout:
			end(context.DeadlineExceeded)
		case answers == stallAnswers:
			end(errStalled)
		case quiet < askAfter || r.catchingUp:
		case r.clusterAnswers(r.ctx):
			answers++
		default:
			answers = 0
		}
	}
}

// clusterAnswers asks all brokers at once, since any one of them may hang.
func (p *Producer) clusterAnswers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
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
