package consume

import (
	"container/heap"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/wire"
)

// taskOverhead is about what a task and its key take in memory besides the record's
// bytes. Counting it bounds the number of records read ahead as well as their size.
const taskOverhead = 320

// A task is a record that has been fetched and is not yet finished.
type task struct {
	record   wire.Received
	position kgo.EpochOffset
	// cost is the memory that the task holds.
	cost int
	// turn is the task's place in line. A lower one starts sooner.
	turn uint64

	key *key
	// older and newer link a partition's tasks in the order of the log.
	older, newer *task
	// follower is the next task of the same key.
	follower *task
	// delivery is set by the dispatcher while the task is out.
	delivery *delivery
}

// A key holds the unfinished tasks that share a Kafka key in one partition. Keyless
// records share one too, which keeps them in order.
type key struct {
	partition *partition
	// order is unique in the process.
	order uint64
	// first and last are the ends of the key's tasks. unsent is the next to start.
	first, last, unsent *task
	// newestOut is the last task that started, if any is out. With nextAllowed, the
	// task after it need not wait for it.
	newestOut   *task
	nextAllowed bool
	// failed lasts from a Nack until the retry. failures counts retries of first.
	failed   bool
	inLine   bool
	failures int
	out      int
}

// A partition holds only unfinished tasks, so one stuck key costs no memory for
// the records that finish after it.
type partition struct {
	id             int32
	oldest, newest *task
	// unsorted is the oldest task that has no key yet. No later one has.
	unsorted *task
	// end is the position after all that has been read. Its offset is negative until a
	// record is read or the group's committed offset is known.
	end  kgo.EpochOffset
	keys map[string]*key
	// line holds the keys whose next task may start.
	line    keyHeap
	out     int
	cost    int
	paused  bool
	stopped bool
}

// append adds the partition's newest task.
func (p *partition) append(t *task) {
	p.cost += t.cost
	t.older = p.newest
	if p.newest != nil {
		p.newest.newer = t
	} else {
		p.oldest = t
	}
	p.newest = t
	if p.unsorted == nil {
		p.unsorted = t
	}
}

// fillLine sorts tasks into their keys until the head of the line is the task that has
// waited longest among those that may start. Sorting no sooner than that keeps the
// map and the heap small, however much has been read ahead.
func (p *partition) fillLine() {
	for p.unsorted != nil && !p.stopped && (len(p.line) == 0 || p.line[0].turn > p.unsorted.turn) {
		p.sort(p.unsorted)
		p.unsorted = p.unsorted.newer
	}
}

// sort makes t the last task of its key.
func (p *partition) sort(t *task) {
	k := p.keys[t.record.Key]
	if k == nil {
		k = &key{partition: p, order: flow.NewOrder(), first: t}
		p.keys[t.record.Key] = k
	} else {
		k.last.follower = t
	}
	t.key, k.last = k, t
	if k.unsent == nil {
		k.unsent = t
	}
	p.offer(k)
}

// finish forgets the first task of a key.
func (p *partition) finish(t *task) {
	p.cost -= t.cost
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

	t.key.first, t.key.failures = t.follower, 0
	if t.follower == nil {
		delete(p.keys, t.record.Key)
	}
	// Whoever still holds t must not keep a chain of others alive, or a fetch.
	t.older, t.newer, t.follower = nil, nil, nil
	t.record.Payload = nil
}

// offer puts a key in line if its next task may start.
func (p *partition) offer(k *key) {
	mayStart := k.unsent != nil && !k.failed && (k.out == 0 || k.nextAllowed)
	if mayStart && !k.inLine && !p.stopped {
		k.inLine = true
		heap.Push(&p.line, k)
	}
}

// withdraw takes a key out of line. The search is slow, but follows only a Nack.
func (p *partition) withdraw(k *key) {
	if k.inLine && !p.stopped {
		k.inLine = false
		heap.Remove(&p.line, slices.IndexFunc(p.line, func(pl place) bool { return pl.key == k }))
	}
}

// committable returns the position before which every record has finished.
func (p *partition) committable() kgo.EpochOffset {
	if p.oldest != nil {
		return p.oldest.position
	}
	return p.end
}

// A keyHeap yields the key whose next task has waited longest. A plain queue would
// send a busy key to the back after each record, and the committed offset with it.
type keyHeap []place

// A place repeats its task's turn, which saves a cache miss in each comparison.
type place struct {
	turn uint64
	key  *key
}

func (h keyHeap) Len() int           { return len(h) }
func (h keyHeap) Less(i, j int) bool { return h[i].turn < h[j].turn }
func (h keyHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *keyHeap) Push(k any)        { *h = append(*h, place{k.(*key).unsent.turn, k.(*key)}) }

func (h *keyHeap) Pop() any {
	last := len(*h) - 1
	k := (*h)[last].key
	(*h)[last], *h = place{}, (*h)[:last]
	return k
}
