// Package pause holds the waits that Millrace's loops share.
package pause

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// For waits for d, and reports false if ctx ends first.
func For(ctx context.Context, d time.Duration) bool {
	Until(ctx, d, nil)
	return ctx.Err() == nil
}

// Until waits for d, for a signal or for ctx to end, and reports whether it was
// the signal.
func Until(ctx context.Context, d time.Duration, signal Signal) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-signal:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

// Signal wakes one waiter, now or when it next waits.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Backoff is a wait that doubles from Min to Max, give or take a quarter.
type Backoff struct{ Min, Max time.Duration }

// After returns the wait that follows the given number of failures in a row.
func (b Backoff) After(failures int) time.Duration {
	waits := backoff.ExponentialBackOff{InitialInterval: b.Min, MaxInterval: b.Max, Multiplier: 2, RandomizationFactor: 0.25}
	for range min(failures-1, 64) {
		waits.NextBackOff()
	}
	return waits.NextBackOff()
}

// Grace returns a context that ends d after ctx does, for work that should be
// finished at shutdown but must not hold it up for ever.
func Grace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	grace, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		For(grace, d)
		cancel()
	})
	return grace, func() { stop(); cancel() }
}
