// Package slots shares a pool's connections fairly among handlers.
//
// A subscriber has far more messages in flight than a pool has connections. If they all
// queued at the pool, one slow handler would keep every other handler waiting, and the
// relay and the inbox too. So a handler first takes a slot, by these rules:
//
//   - A slot that comes free goes to the waiting [User] that holds the fewest.
//   - The last slot stays free, for the pool's other users.
//   - It is lent only to a user that is much quicker than all who hold the others. Whoever
//     watches [Pool.Holds] takes a loan back after [MaxLoan].
package slots

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

const (
	// MaxLoan is how long the last slot may be held.
	MaxLoan = time.Second
	// A user may borrow the last slot when every other slot has been held for slowerBy
	// times as long as the user usually needs, and for at least minStall.
	slowerBy = 4
	minStall = 10 * time.Millisecond
	// ownStall replaces minStall for a user that holds slots itself. Its holders are
	// more likely slow than hung, and a loan to one more would only be taken back.
	ownStall = 3 * time.Second
	// assumedHold is how long a user is taken to need a slot until it has released one.
	assumedHold = 250 * time.Millisecond
)

// loanBackoff is how long a user may not borrow after loans that it held for too long.
var loanBackoff = pause.Backoff{Min: 250 * time.Millisecond, Max: 30 * time.Second}

// Pool has one slot for each of a pool's connections. T is what holds a slot.
type Pool[T any] struct {
	size int

	mu sync.Mutex
	// holds are in the order in which they were granted.
	holds []*Hold[T]
	// waiting are the users that have requests, the one served longest ago first.
	waiting []*User[T]
	// timer calls grant when a loan may have become possible.
	timer *time.Timer
}

// New returns the slots of a pool of the given size.
func New[T any](size int) *Pool[T] { return &Pool[T]{size: size} }

// Ordinary returns the number of slots that can be held for any length of time.
func (p *Pool[T]) Ordinary() int { return max(p.size-1, 1) }

// User is one party among which slots are shared, such as a handler.
type User[T any] struct {
	pool      *Pool[T]
	mayBorrow bool

	// These are guarded by the pool's lock.
	requests    []*Hold[T]
	held        int
	usualHold   time.Duration
	overdue     int // loans in a row that were held for too long
	borrowAfter time.Time
}

// NewUser returns a user. Unless mayBorrow is set, it never gets the last slot.
func (p *Pool[T]) NewUser(mayBorrow bool) *User[T] {
	return &User[T]{pool: p, mayBorrow: mayBorrow, usualHold: assumedHold}
}

// Hold is a slot that is held, or a request for one.
type Hold[T any] struct {
	// Owner is what the slot was taken for, and Since is when it was granted.
	Owner T
	Since time.Time

	user    *User[T]
	granted chan struct{}
}

// Take waits for a slot.
func (u *User[T]) Take(ctx context.Context, owner T) (*Hold[T], error) {
	p := u.pool
	h := &Hold[T]{Owner: owner, user: u, granted: make(chan struct{})}
	p.mu.Lock()
	if len(u.requests) == 0 {
		// A user that was not waiting has not been served lately.
		p.waiting = slices.Insert(p.waiting, 0, u)
	}
	u.requests = append(u.requests, h)
	p.grant()
	p.mu.Unlock()

	select {
	case <-h.granted:
		return h, nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !h.Since.IsZero() {
		return h, nil
	}
	u.requests = remove(u.requests, h)
	if len(u.requests) == 0 {
		p.waiting = remove(p.waiting, u)
	}
	return nil, ctx.Err()
}

// Release gives the slot up. It is called once.
func (h *Hold[T]) Release() { h.giveUp(false) }

// ReleaseHung is Release for a holder that has hung, whose time says nothing of how long
// its user usually needs.
func (h *Hold[T]) ReleaseHung() { h.giveUp(true) }

func (h *Hold[T]) giveUp(hung bool) {
	p := h.user.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release(h, hung)
	p.grant()
}

// Pass is Release if the request that would get the slot next is one that accept agrees to.
// Otherwise it does nothing, and reports false. accept is called under the pool's lock, with
// the request's owner and its user's [User.UsualHold].
func (h *Hold[T]) Pass(accept func(next T, usualHold time.Duration) bool) bool {
	p := h.user.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 || p.loan() != nil {
		return false
	}
	h.user.held--
	next := p.neediest()
	h.user.held++
	if !accept(next.requests[0].Owner, next.usualHold) {
		return false
	}
	p.release(h, false)
	p.serve(next)
	p.grant()
	return true
}

func (p *Pool[T]) release(h *Hold[T], hung bool) {
	u, now := h.user, time.Now()
	length := now.Sub(h.Since)
	overdue := p.loan() == h && length >= MaxLoan
	if overdue {
		u.overdue++
		u.borrowAfter = now.Add(loanBackoff.After(u.overdue))
	} else if length < MaxLoan {
		u.overdue = 0
	}
	// Hung holds and overdue loans would raise the estimate until the user may not borrow, and
	// it could not fall again while the other slots are held.
	if !hung && !overdue {
		// The estimate falls at once but rises by doubling, so one slow run counts for little.
		u.usualHold = min(length, 2*u.usualHold+time.Millisecond)
	}
	u.held--
	p.holds = remove(p.holds, h)
}

// loan returns the hold on the last slot, or nil. When any other slot is released, a
// loan becomes an ordinary hold.
func (p *Pool[T]) loan() *Hold[T] {
	if len(p.holds) <= p.Ordinary() {
		return nil
	}
	return p.holds[len(p.holds)-1]
}

// grant serves as many requests as it can.
func (p *Pool[T]) grant() {
	for len(p.waiting) > 0 && len(p.holds) < p.Ordinary() {
		p.serve(p.neediest())
	}
	if len(p.waiting) > 0 && len(p.holds) < p.size {
		p.lend()
	}
}

// neediest returns the waiting user that holds the fewest slots.
func (p *Pool[T]) neediest() *User[T] {
	return slices.MinFunc(p.waiting, func(a, b *User[T]) int { return a.held - b.held })
}

// lend grants the last slot, or sets the timer for when it may be granted.
func (p *Pool[T]) lend() {
	lastGrant, now := p.holds[len(p.holds)-1].Since, time.Now()
	var earliest time.Time
	for _, u := range p.waiting {
		if !u.mayBorrow || u.usualHold >= MaxLoan {
			continue
		}
		at := u.mayBorrowAt(lastGrant)
		if !at.After(now) {
			p.serve(u)
			return
		}
		if earliest.IsZero() || at.Before(earliest) {
			earliest = at
		}
	}
	switch {
	case earliest.IsZero():
	case p.timer == nil:
		p.timer = time.AfterFunc(earliest.Sub(now), p.lockAndGrant)
	default:
		p.timer.Reset(earliest.Sub(now))
	}
}

func (p *Pool[T]) lockAndGrant() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.grant()
}

// mayBorrowAt takes the time at which the newest ordinary hold was granted.
func (u *User[T]) mayBorrowAt(lastGrant time.Time) time.Time {
	stall := minStall
	if u.held > 0 {
		stall = ownStall
	}
	at := lastGrant.Add(max(stall, slowerBy*u.usualHold))
	if at.Before(u.borrowAfter) {
		return u.borrowAfter
	}
	return at
}

// serve grants the user's oldest request.
func (p *Pool[T]) serve(u *User[T]) {
	h := u.requests[0]
	u.requests = slices.Delete(u.requests, 0, 1)
	p.waiting = remove(p.waiting, u)
	if len(u.requests) > 0 {
		p.waiting = append(p.waiting, u)
	}
	u.held++
	h.Since = time.Now()
	p.holds = append(p.holds, h)
	close(h.granted)
}

// Holds returns the slots that are held, the one among them that is a loan if there is
// one, and whether anybody is waiting.
func (p *Pool[T]) Holds() (holds []*Hold[T], loan *Hold[T], contended bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.holds), p.loan(), len(p.waiting) > 0
}

// UsualHold returns how long the user has lately held a slot.
func (u *User[T]) UsualHold() time.Duration {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	return u.usualHold
}

func remove[E comparable](list []E, element E) []E {
	i := slices.Index(list, element)
	return slices.Delete(list, i, i+1)
}
