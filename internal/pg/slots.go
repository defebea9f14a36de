package pg

import (
	"container/list"
	"context"
	"math"
	"runtime"
	"sync"
	"weak"
)

// slots bounds how many of a pool's connections handlers hold: all but one. A
// subscriber has far more messages in flight than a pool has connections. If they
// all queued at the pool, slow handlers would keep the relay and the inbox from
// renewing their leases, and the service from answering requests.
type slots struct {
	mu      sync.Mutex
	free    int
	waiting list.List // of *waiter, oldest first
}

// waiter is in one of three states: queued; picked, when another's connection is
// beginning its transaction; or done with.
type waiter struct {
	opening
	// ready gets a slot, and with it the transaction if that has been begun.
	ready  chan *handlerTx
	queued *list.Element
	picked bool
	// spent: it has been picked once, and now waits for a connection of its own.
	spent bool
}

// take waits for a slot. The transaction is nil unless it has been begun.
func (s *slots) take(ctx context.Context, o opening) (*handlerTx, error) {
	s.mu.Lock()
	if s.free > 0 {
		s.free--
		s.mu.Unlock()
		return nil, nil
	}
	w := &waiter{opening: o, ready: make(chan *handlerTx, 1)}
	w.queued = s.waiting.PushBack(w)
	s.mu.Unlock()

	select {
	case tx := <-w.ready:
		return tx, nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	s.unqueue(w)
	w.picked = false
	s.mu.Unlock()
	select {
	case tx := <-w.ready:
		if tx != nil {
			tx.Close()
		} else {
			s.release()
		}
	default:
	}
	return nil, ctx.Err()
}

func (s *slots) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.free++
	s.grant()
}

// grant gives a free slot to the oldest waiter. The caller holds the lock.
func (s *slots) grant() {
	if w := s.oldest(); w != nil && s.free > 0 {
		s.free--
		s.unqueue(w)
		w.ready <- nil
	}
}

func (s *slots) oldest() (w *waiter) {
	if front := s.waiting.Front(); front != nil {
		w, _ = front.Value.(*waiter)
	}
	return w
}

func (s *slots) unqueue(w *waiter) {
	if w.queued != nil {
		s.waiting.Remove(w.queued)
		w.queued = nil
	}
}

// pick returns the oldest waiter if it suits. No other is taken out of turn.
func (s *slots) pick(suits func(opening) bool) *waiter {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.oldest()
	if w == nil || w.spent || !suits(w.opening) {
		return nil
	}
	s.unqueue(w)
	w.picked, w.spent = true, true
	return w
}

// whilePicked calls fn unless the waiter has left or been put back.
func (s *slots) whilePicked(w *waiter, fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.picked {
		fn()
	}
}

// pass gives the caller's slot, and a transaction, to a waiter that is still picked.
func (s *slots) pass(w *waiter, tx *handlerTx) (taken bool) {
	s.whilePicked(w, func() {
		w.picked, taken = false, true
		w.ready <- tx
	})
	return taken
}

// putBack returns a waiter that is still picked to the head of the queue.
func (s *slots) putBack(w *waiter) {
	s.whilePicked(w, func() {
		w.picked, w.queued = false, s.waiting.PushFront(w)
		s.grant()
	})
}

var poolSlots sync.Map // weak.Pointer to a pool → *slots

// slotsOf returns the slots that every consumer on a pool shares. A size of 0 is no limit.
func slotsOf[P any](pool *P, size int) *slots {
	if size <= 0 {
		return &slots{free: math.MaxInt}
	}
	key := weak.Make(pool)
	stored, known := poolSlots.LoadOrStore(key, &slots{free: max(size-1, 1)})
	if !known {
		runtime.AddCleanup(pool, func(key weak.Pointer[P]) { poolSlots.Delete(key) }, key)
	}
	shared, _ := stored.(*slots)
	return shared
}
