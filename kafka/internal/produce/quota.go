package produce

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	// throttleMaxAge is how long a throttle keeps batches small, and how often one is logged.
	throttleMaxAge = time.Minute
	// minThrottledBatchBytes is the Java client's default batch.size.
	minThrottledBatchBytes = 16 << 10
)

// A quotaWatch has all of a Producer's clients obey a broker's throttle. A broker takes the
// request that passes the quota and mutes only its connection, so any new one would escape.
type quotaWatch struct {
	log *slog.Logger

	mu              sync.Mutex
	until, loggedAt time.Time
	batchBytes      int
}

var _ kgo.HookBrokerThrottle = (*quotaWatch)(nil)

func (w *quotaWatch) OnBrokerThrottle(broker kgo.BrokerMetadata, wait time.Duration, _ bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.until) > throttleMaxAge {
		w.batchBytes = maxBatchBytes
	}
	// A broker averages over some 10 seconds, so a burst that earns a longer wait beats the
	// quota. Smaller batches earn shorter waits.
	if wait > time.Second {
		w.batchBytes = max(int(float64(w.batchBytes)/wait.Seconds()), minThrottledBatchBytes)
	}
	until := time.Now().Add(wait)
	if until.After(w.until) {
		w.until = until
	}
	if time.Since(w.loggedAt) > throttleMaxAge {
		w.loggedAt = time.Now()
		w.log.Warn("kafka: sending is slowed by the quota of this user or client id", "broker", broker.NodeID, "wait", wait.String())
	}
}

// throttledSince reports whether sending was held back at any time from t on.
func (w *quotaWatch) throttledSince(t time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.until.After(t)
}

// await waits out the throttle, and returns how large the next batches may be.
func (w *quotaWatch) await(ctx context.Context) (batchBytes int) {
	w.mu.Lock()
	left, batchBytes := time.Until(w.until), w.batchBytes
	w.mu.Unlock()
	if left < -throttleMaxAge {
		return maxBatchBytes
	}
	if left > 0 {
		pause.For(ctx, left)
	}
	return batchBytes
}
