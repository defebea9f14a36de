package pg

import (
	"context"
	"runtime"
	"sync"
	"weak"
)

// Slots bounds how many of a pool's connections handlers hold: all but one. A
// subscriber has far more messages in flight than a pool has connections. If they
// all queued at the pool, slow handlers would keep the relay and the inbox from
// renewing their leases, and the service from answering requests.
//
// It is nil for a pool without a limit.
type Slots chan struct{}

// Take waits for a slot.
func (s Slots) Take(ctx context.Context) error {
	if s == nil {
		return nil
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Return gives back a slot that was taken.
func (s Slots) Return() {
	if s != nil {
		<-s
	}
}

var poolSlots sync.Map // weak.Pointer to a pool → Slots

// slotsOf returns the slots that every consumer on a pool shares.
func slotsOf[P any](pool *P, size int) Slots {
	if size <= 0 {
		return nil
	}
	key := weak.Make(pool)
	stored, known := poolSlots.LoadOrStore(key, make(Slots, max(size-1, 1)))
	if !known {
		runtime.AddCleanup(pool, func(key weak.Pointer[P]) { poolSlots.Delete(key) }, key)
	}
	slots, _ := stored.(Slots)
	return slots
}

func (db pgxDB) Slots() Slots { return slotsOf(db.pool, int(db.pool.Stat().MaxConns())) }
func (db stdDB) Slots() Slots { return slotsOf(db.db, db.db.Stats().MaxOpenConnections) }
