package kafka

import (
	"container/heap"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A schedule decides which record of a subscription is delivered next, which
// offsets may be committed, and which partitions have read far enough ahead.
// It does no I/O, reads no clock and takes no lock.
type schedule struct {
	concurrency int
	budget      int

	partitions []*partition
	running    int
	cost       int
	// clock orders tasks by when they joined the line.
	clock uint64
}

// A partition holds only unfinished tasks, so one stuck key costs no memory for
// the records that finish after it.
type partition struct {
	id             int32
	oldest, newest *task
	// end is the position after the last record added.
	end kgo.EpochOffset
	// lastOfKey has an entry for each key with tasks. Keyless records share the
	// key "", which keeps them in order.
	lastOfKey map[string]*task
	// ready holds the first task of each key, unless it is running or resting.
	ready   taskHeap
	running int
	cost    int
	paused  bool
	stopped bool
}

func (s *schedule) assign(id int32) *partition {
	p := &partition{id: id, lastOfKey: map[string]*task{}, end: kgo.EpochOffset{Epoch: -1, Offset: -1}}
	s.partitions = append(s.partitions, p)
	return p
}

// stop starts no more tasks of p. Those running may still finish.
func (s *schedule) stop(p *partition) {
	p.stopped, p.ready = true, nil
}

// remove forgets a stopped partition, none of whose tasks is running.
func (s *schedule) remove(p *partition) {
	s.partitions = slices.DeleteFunc(s.partitions, func(other *partition) bool { return other == p })
	s.cost -= p.cost
}

func (s *schedule) add(p *partition, t *task) {
	s.clock++
	t.partition, t.turn = p, s.clock
	p.end = kgo.EpochOffset{Epoch: t.epoch, Offset: t.Offset + 1}
	p.cost += t.cost
	s.cost += t.cost

	if t.older = p.newest; t.older != nil {
		t.older.newer = t
	} else {
		p.oldest = t
	}
	p.newest = t

	if last := p.lastOfKey[t.Key]; last != nil {
		last.follower = t
	} else {
		p.offer(t)
	}
	p.lastOfKey[t.Key] = t
}

// next starts a task, or returns nil if none may start now.
//
// It serves the partition with the fewest tasks running, so a slow one cannot
// collect all the slots. And it keeps up to an eighth of the slots for partitions
// with nothing running, so one whose handlers hang cannot either.
func (s *schedule) next() *task {
	free := s.concurrency - s.running
	if free == 0 {
		return nil
	}
	var best *partition
	idle := 0
	for _, p := range s.partitions {
		if p.running == 0 {
			idle++
		}
		if len(p.ready) > 0 && (best == nil || p.running < best.running ||
			p.running == best.running && p.ready[0].turn < best.ready[0].turn) {
			best = p
		}
	}
	if best == nil || best.running > 0 && free <= min(idle, s.concurrency/8) {
		return nil
	}
	best.running++
	s.running++
	return heap.Pop(&best.ready).(*task)
}

// finish ends a running task for good, and lets its key go on.
func (s *schedule) finish(t *task) {
	s.rest(t)
	p := t.partition
	p.cost -= t.cost
	s.cost -= t.cost

	if t.older != nil {
		t.older.newer = t.newer
	} else {
		p.oldest = t.newer
	}
	if t.newer != nil {
		t.newer.older = t.older
	} else {
		p.newest = t.older
	}

	if t.follower != nil {
		p.offer(t.follower)
	} else {
		delete(p.lastOfKey, t.Key)
	}
	// Whoever still holds t must not keep a chain of others alive.
	t.older, t.newer, t.follower = nil, nil, nil
}

// rest frees a running task's slot. The task holds its key until it is woken.
func (s *schedule) rest(t *task) {
	t.partition.running--
	s.running--
}

// wake puts a resting task at the back of the line, so that failing keys cannot
// crowd out the others.
func (s *schedule) wake(t *task) {
	s.clock++
	t.turn = s.clock
	t.partition.offer(t)
}

// full reports whether p has read far enough ahead. A partition within its
// equal share of the budget may always read, whatever the others hold. A paused
// one must fall well below the limits, or it would fetch a few records at a time.
func (s *schedule) full(p *partition) bool {
	limit := s.budget
	if p.paused {
		limit -= limit / 4
	}
	return s.cost > limit && p.cost > limit/len(s.partitions)
}

// overfull reports whether a poll could add to a partition that is full.
func (s *schedule) overfull() bool {
	return slices.ContainsFunc(s.partitions, func(p *partition) bool { return !p.paused && s.full(p) })
}

// hungry reports whether a poll could let anything start sooner. It cannot while
// every partition that it would add to has tasks in line.
func (s *schedule) hungry() bool {
	return slices.ContainsFunc(s.partitions, func(p *partition) bool { return !p.paused && len(p.ready) == 0 })
}

func (p *partition) offer(t *task) {
	if !p.stopped {
		heap.Push(&p.ready, t)
	}
}

// committable returns the position before which every record has finished. It is
// false until a record has been added.
func (p *partition) committable() (kgo.EpochOffset, bool) {
	if p.oldest != nil {
		return kgo.EpochOffset{Epoch: p.oldest.epoch, Offset: p.oldest.Offset}, true
	}
	return p.end, p.end.Offset >= 0
}

// A taskHeap yields the task that has waited longest. A plain queue would send a
// busy key to the back after each record, and the committed offset with it.
type taskHeap []place

// A place repeats its task's turn, which saves a cache miss in each comparison.
type place struct {
	turn uint64
	task *task
}

func (h taskHeap) Len() int           { return len(h) }
func (h taskHeap) Less(i, j int) bool { return h[i].turn < h[j].turn }
func (h taskHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *taskHeap) Push(t any)        { *h = append(*h, place{t.(*task).turn, t.(*task)}) }

func (h *taskHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last].task
	(*h)[last], *h = place{}, (*h)[:last]
	return t
}
