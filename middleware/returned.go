package middleware

import (
	"sync"
	"sync/atomic"
)

// returned remembers the messages that were handed back to their subscriber after
// reaching the handler. If a redelivery "succeeds" without reaching it, a
// middleware such as Deduplicator has swallowed it, and it must not be claimed.
type returned struct {
	events sync.Map
	count  atomic.Int64
}

// maxReturned bounds those that never come back, as after a rebalance.
const maxReturned = 100_000

type returnedKey struct{ handler, id string }

func (r *returned) add(d *delivery) {
	if _, known := r.events.Swap(returnedKey{d.handler, d.event.ID}, nil); !known && r.count.Add(1) > maxReturned {
		r.events.Clear()
		r.count.Store(0)
	}
}

func (r *returned) take(d *delivery) bool {
	if r.count.Load() == 0 {
		return false
	}
	_, known := r.events.LoadAndDelete(returnedKey{d.handler, d.event.ID})
	if known {
		r.count.Add(-1)
	}
	return known
}
