package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/claims"
)

// Lookout watches a consumer's inbox for all of its feeds. An inbox is nearly always
// empty, and fifty topics would otherwise each ask five times a second.
type Lookout struct {
	ledger *claims.Ledger
	latest atomic.Pointer[look]
}

// look is one query. Its answer is read once done is closed.
type look struct {
	began time.Time
	done  chan struct{}
	empty bool
}

// NewLookout returns the lookout for a consumer's feeds.
func NewLookout(ledger *claims.Ledger) *Lookout { return &Lookout{ledger: ledger} }

// seesNothing reports that no lane was held or had a time to run. It shares a look that
// another feed began within maxAge. After an error, or if that one is slow, it says no.
func (l *Lookout) seesNothing(ctx context.Context, maxAge time.Duration) bool {
	if last := l.latest.Load(); last == nil || time.Since(last.began) >= maxAge {
		if own := (&look{began: time.Now(), done: make(chan struct{})}); l.latest.CompareAndSwap(last, own) {
			defer close(own.done)
			own.empty = l.ask(ctx)
			return own.empty
		}
	}
	shared := l.latest.Load()
	select {
	case <-shared.done:
		return shared.empty
	case <-time.After(idlePoll):
	case <-ctx.Done():
	}
	return false
}

func (l *Lookout) ask(ctx context.Context) (empty bool) {
	b := l.ledger.Schema.Begin()
	b.Queue(`SELECT NOT EXISTS (SELECT FROM {schema}.inbox_lanes WHERE consumer = $1 AND due_at IS NOT NULL)
		AND NOT EXISTS (SELECT FROM {schema}.inbox_lanes WHERE consumer = $1 AND held_until IS NOT NULL)`, l.ledger.Consumer).Scan(&empty)
	return b.Commit(ctx, l.ledger.DB) == nil && empty
}
