package consume

import (
	"container/heap"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// reserve is the part of the slots, one in so many, that is kept from a partition or
// a key that already has messages out. Its handlers may hang, and others must go on.
const reserve = 8

// A schedule decides which record of a subscription is delivered next, which
// offsets may be committed, and which partitions have read far enough ahead.
// It does no I/O, reads no clock and takes no lock.
type schedule struct {
	// concurrency is the number of slots. Each task that is out takes one.
	concurrency int
	budget      *Budget

	partitions []*partition
	out        int
	// lastTurn orders tasks by when they joined the line.
	lastTurn uint64
}

func (s *schedule) assign(id int32) *partition {
	p := &partition{id: id, keys: map[string]*key{}, end: kgo.EpochOffset{Epoch: -1, Offset: -1}}
	s.partitions = append(s.partitions, p)
	s.budget.partitions.Add(1)
	return p
}

// stop starts no more tasks of p. Those that are out may still finish.
func (s *schedule) stop(p *partition) {
	p.stopped, p.line = true, nil
}

// remove forgets a stopped partition, none of whose tasks is out.
func (s *schedule) remove(p *partition) {
	s.partitions = slices.DeleteFunc(s.partitions, func(other *partition) bool { return other == p })
	s.budget.partitions.Add(-1)
	s.budget.used.Add(-int64(p.cost))
	// Timers may hold p for a while, and must not keep its records alive.
	p.oldest, p.newest, p.unsorted, p.keys = nil, nil, nil, nil
}

// add takes what was read from p up to end. The end is further than the last task if
// transaction markers or aborted records follow it.
func (s *schedule) add(p *partition, tasks []*task, end kgo.EpochOffset) {
	before := p.cost
	for _, t := range tasks {
		s.lastTurn++
		t.turn = s.lastTurn
		p.append(t)
	}
	p.end = end
	s.budget.used.Add(int64(p.cost - before))
}

// start returns a task that is now out, or nil if none may start. previous is the
// task before it in its key, if that is still out.
func (s *schedule) start() (t, previous *task) {
	for p := s.nextPartition(); p != nil; p = s.nextPartition() {
		k := heap.Pop(&p.line).(*key)
		k.inLine = false
		if k.out >= (reserve-1)*(s.concurrency-s.out) {
			// The key has its share of the slots. It is offered again when it frees one.
			continue
		}
		t, previous = k.unsent, k.newestOut
		k.unsent, k.newestOut, k.nextAllowed = t.follower, t, false
		k.out++
		p.out++
		s.out++
		return t, previous
	}
	return nil, nil
}

// nextPartition returns the partition that gets the next slot, or nil.
//
// It serves the one with the fewest tasks out, so a slow one cannot collect all the
// slots. And it keeps a slot of the reserve for each partition with nothing out.
func (s *schedule) nextPartition() *partition {
	free := s.concurrency - s.out
	if free == 0 {
		return nil
	}
	var best *partition
	idle := 0
	for _, p := range s.partitions {
		p.fillLine()
		if p.out == 0 {
			idle++
		}
		if len(p.line) > 0 && (best == nil || p.out < best.out ||
			p.out == best.out && p.line[0].turn < best.line[0].turn) {
			best = p
		}
	}
	if best != nil && best.out > 0 && free <= min(idle, s.concurrency/reserve) {
		return nil
	}
	return best
}

// allowNext lets the task after t start while t is out.
func (s *schedule) allowNext(t *task) {
	if k := t.key; k.newestOut == t {
		k.nextAllowed = true
		k.partition.offer(k)
	}
}

// settle frees the slot of t, which must be the oldest task of its key that is out.
// An Ack finishes t, unless an earlier task of the key was nacked. settle reports
// whether the key now waits for a call of retry.
func (s *schedule) settle(t *task, acked bool) (mustRetry bool) {
	k, p := t.key, t.key.partition
	k.out--
	p.out--
	s.out--
	if k.out == 0 {
		k.newestOut = nil
	}

	if acked && !k.failed {
		p.finish(t)
		s.budget.used.Add(-int64(t.cost))
		p.offer(k)
		return false
	}
	if !k.failed {
		k.failed = true
		k.failures++
		p.withdraw(k)
	}
	return k.out == 0 && !p.stopped
}

// retry starts a failed key again from its first task. The key goes to the back of
// the line, so that failing keys cannot crowd out the others.
func (s *schedule) retry(k *key) {
	s.lastTurn++
	k.first.turn = s.lastTurn
	k.unsent, k.failed = k.first, false
	k.partition.offer(k)
}

// full reports whether p has read far enough ahead.
func (s *schedule) full(p *partition) bool { return s.budget.full(p.cost, p.paused) }

// overfull reports whether a poll could add to a partition that is full.
func (s *schedule) overfull() bool {
	return slices.ContainsFunc(s.partitions, func(p *partition) bool { return !p.paused && s.full(p) })
}

// anyWaitsForRecords reports whether a poll could let a task start sooner. It cannot
// while every partition that it would add to has keys in line.
func (s *schedule) anyWaitsForRecords() bool {
	return slices.ContainsFunc(s.partitions, func(p *partition) bool {
		p.fillLine()
		return !p.paused && len(p.line) == 0
	})
}
