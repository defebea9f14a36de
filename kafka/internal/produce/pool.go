package produce

import (
	"slices"
	"sync"
)

// senderCount is how many sends can be under way. With more than one, a caller
// that is narrowing down a bad record does not hold up the others.
const senderCount = 4

// A senderPool hands attempts to idle senders. While all are busy attempts gather, and
// the first sender to finish takes them all.
type senderPool struct {
	running sync.WaitGroup

	mu sync.Mutex
	// idle is a stack, so that a sender connects only when those above it are busy.
	idle    []*sender
	waiting []*attempt
}

// submit has a sender take a, now or when one is idle.
func (p *senderPool) submit(a *attempt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, a)
	if top := len(p.idle) - 1; top >= 0 {
		s, attempts := p.idle[top], p.waiting
		p.idle, p.waiting = p.idle[:top], nil
		p.running.Go(func() {
			for ; attempts != nil; attempts = p.takeWaiting(s) {
				s.send(attempts)
			}
		})
	}
}

// await returns true once every record of a is settled, or false if its context
// ends first.
func (p *senderPool) await(a *attempt) bool {
	select {
	case <-a.done:
		return true
	case <-a.ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		p.waiting = slices.DeleteFunc(p.waiting, func(w *attempt) bool { return w == a })
		return false
	}
}

// takeWaiting returns the waiting attempts, or nil after making s idle.
func (p *senderPool) takeWaiting(s *sender) []*attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 {
		p.idle = append(p.idle, s)
		return nil
	}
	attempts := p.waiting
	p.waiting = nil
	return attempts
}

// busy reports that a pool of one sender is sending.
func (p *senderPool) busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle) == 0
}

// close must follow the end of all calls.
func (p *senderPool) close() {
	p.running.Wait()
	for _, s := range p.idle {
		s.disconnect()
	}
}
