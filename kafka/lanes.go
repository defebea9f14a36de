package kafka

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// laneCount is how many waves can be under way. With more than one, a caller
// that is narrowing down a bad record does not hold up the others.
const laneCount = 4

// lanes hands attempts to idle lanes. While all are busy attempts gather, and
// the first lane to finish takes them all as its next wave.
type lanes struct {
	running sync.WaitGroup

	mu sync.Mutex
	// idle is a stack, so that a lane connects only when those above it are busy.
	idle    []*lane
	waiting []*attempt
}

func newLanes(opts []kgo.Opt) *lanes {
	ls := &lanes{}
	for range laneCount {
		ls.idle = append(ls.idle, &lane{opts: opts, topics: map[string]*laneTopic{}})
	}
	return ls
}

// send returns true once every record of a is settled, or false if its context
// ends first.
func (ls *lanes) send(a *attempt) bool {
	if len(a.indexes) == 0 {
		return true
	}
	ls.mu.Lock()
	ls.waiting = append(ls.waiting, a)
	if top := len(ls.idle) - 1; top >= 0 {
		l, wave := ls.idle[top], ls.waiting
		ls.idle, ls.waiting = ls.idle[:top], nil
		ls.running.Go(func() {
			for ; wave != nil; wave = ls.nextWave(l) {
				l.send(wave)
			}
		})
	}
	ls.mu.Unlock()

	select {
	case <-a.done:
		return true
	case <-a.ctx.Done():
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.waiting = slices.DeleteFunc(ls.waiting, func(w *attempt) bool { return w == a })
		return false
	}
}

// nextWave returns the waiting attempts, or nil after making l idle.
func (ls *lanes) nextWave(l *lane) []*attempt {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.waiting) == 0 {
		ls.idle = append(ls.idle, l)
		return nil
	}
	wave := ls.waiting
	ls.waiting = nil
	return wave
}

// close must follow the end of all calls.
func (ls *lanes) close() {
	ls.running.Wait()
	for _, l := range ls.idle {
		l.disconnect()
	}
}
