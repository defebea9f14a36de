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
	ledger  *claims.Ledger
	askedAt atomic.Pointer[time.Time]
	empty   atomic.Bool
}

// NewLookout returns the lookout for a consumer's feeds.
func NewLookout(ledger *claims.Ledger) *Lookout { return &Lookout{ledger: ledger} }

// seesNothing reports that no lane was held or had a time to run. It asks again unless
// another feed has done so within maxAge. After an error it says no.
func (l *Lookout) seesNothing(ctx context.Context, maxAge time.Duration) bool {
	last := l.askedAt.Load()
	if last != nil && time.Since(*last) < maxAge || !l.askedAt.CompareAndSwap(last, new(time.Now())) {
		return l.empty.Load()
	}
	var empty bool
	b := l.ledger.Schema.Begin()
	b.Queue(`SELECT NOT EXISTS (SELECT FROM {schema}.inbox_lanes WHERE consumer = $1 AND due_at IS NOT NULL)
		AND NOT EXISTS (SELECT FROM {schema}.inbox_lanes WHERE consumer = $1 AND held_until IS NOT NULL)`, l.ledger.Consumer).Scan(&empty)
	empty = b.Commit(ctx, l.ledger.DB) == nil && empty
	l.empty.Store(empty)
	return empty
}
