package consume

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
)

const firstNackDelay = 50 * time.Millisecond

// A dispatcher runs a schedule. One goroutine sends the messages, and each key that
// has messages out has a goroutine that waits for their Ack or Nack, in order.
type dispatcher struct {
	// values is the context of Subscribe without its end, so that handlers can drain.
	values    context.Context
	nackDelay pause.Backoff
	// setPaused starts or stops fetching a partition. It is called with mu held.
	setPaused func(partition int32, paused bool)
	// room is raised when the buffer has room again, if wantRoom is set.
	room pause.Signal
	// widest is the largest n for which Widen has nothing to do.
	widest atomic.Int64

	mu sync.Mutex
	// changed is signaled when a task may have become able to start.
	changed  sync.Cond
	schedule schedule
	assigned map[int32]*assignment
	closed   bool
	wantRoom bool
}

// An assignment lasts from when the group gives a partition until its release.
type assignment struct {
	*partition
	// stopping is closed when no more messages may be sent.
	stopping chan struct{}
	// unsettled counts the messages that are out.
	unsettled sync.WaitGroup
}

func newDispatcher(ctx context.Context, cfg Config, setPaused func(int32, bool)) *dispatcher {
	d := &dispatcher{
		values:    context.WithoutCancel(ctx),
		nackDelay: pause.Backoff{Min: min(firstNackDelay, cfg.MaxNackDelay), Max: cfg.MaxNackDelay},
		setPaused: setPaused,
		room:      pause.NewSignal(),
		schedule:  schedule{concurrency: cfg.Concurrency, budget: cfg.Budget},
		assigned:  map[int32]*assignment{},
	}
	d.changed.L = &d.mu
	if !cfg.MayWiden {
		d.widest.Store(math.MaxInt64)
	}
	return d
}

func (d *dispatcher) assign(ids []int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range ids {
		if d.assigned[id] == nil && !d.closed {
			d.assigned[id] = &assignment{partition: d.schedule.assign(id), stopping: make(chan struct{})}
		}
	}
}

// add schedules what was read from a partition up to end.
func (d *dispatcher) add(id int32, tasks []*task, end kgo.EpochOffset) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if a := d.assigned[id]; a != nil {
		d.schedule.add(a.partition, tasks, end)
		d.changed.Signal()
	}
}

// send sends messages to out until shutDown.
func (d *dispatcher) send(out chan<- *message.Message) {
	for {
		next, record := d.start()
		if next == nil {
			return
		}
		record.CopyTo(next.msg)
		select {
		case out <- next.msg:
		case <-next.assignment.stopping:
			next.msg.Nack()
		}
	}
}

// start waits until a task may start, and returns its delivery and its record, which
// may be read without mu. It returns nil after shutDown.
func (d *dispatcher) start() (*delivery, wire.Received) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.closed {
		t, previous := d.schedule.start()
		if t == nil {
			d.changed.Wait()
			continue
		}
		t.delivery = d.newDelivery(t, previous)
		t.delivery.assignment.unsettled.Add(1)
		if previous == nil {
			go d.watch(t.delivery)
		}
		return t.delivery, t.record
	}
	return nil, wire.Received{}
}

// watch settles a key's messages in order, from first until none is out.
func (d *dispatcher) watch(first *delivery) {
	for oldest := first; oldest != nil; {
		select {
		case <-oldest.msg.Acked():
			oldest = d.settle(oldest, true)
		case <-oldest.msg.Nacked():
			oldest = d.settle(oldest, false)
		}
	}
}

// settle ends a key's oldest delivery, and returns the next if one is out.
func (d *dispatcher) settle(oldest *delivery, acked bool) (next *delivery) {
	oldest.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	t := oldest.task
	if t.follower != nil {
		next = t.follower.delivery
	}
	t.delivery = nil
	mustRetry := d.schedule.settle(t, acked)
	if mustRetry {
		d.retryLater(t.key)
	}
	d.offerRoom(oldest.assignment.partition)
	oldest.assignment.unsettled.Done()
	d.changed.Signal()
	return next
}

// retryLater starts a failed key again after its next delay. mu must be held.
func (d *dispatcher) retryLater(k *key) {
	time.AfterFunc(d.nackDelay.After(k.failures), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.schedule.retry(k)
		d.changed.Signal()
	})
}

// progress returns the offsets that may be committed. It also resumes partitions
// for which other partitions or topics have made room.
func (d *dispatcher) progress() map[int32]kgo.EpochOffset {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.schedule.partitions {
		d.offerRoom(p)
	}
	return committable(d.schedule.partitions)
}

// stop sends no more messages of the partitions that match, and abandons those that
// are still out after drain.
func (d *dispatcher) stop(match func(id int32) bool, drain time.Duration) (stopped []*assignment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, a := range d.assigned {
		if !match(id) {
			continue
		}
		if !a.stopped {
			d.schedule.stop(a.partition)
			close(a.stopping)
		}
		time.AfterFunc(drain, func() { d.abandon(a.partition) })
		stopped = append(stopped, a)
	}
	return stopped
}

// abandon ends the contexts of a partition's messages, and nacks those not yet acked.
func (d *dispatcher) abandon(p *partition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for t := p.oldest; t != nil; t = t.newer {
		if t.delivery != nil {
			t.delivery.cancel()
			t.delivery.msg.Nack()
		}
	}
}

// shutDown stops every partition and takes no new ones.
func (d *dispatcher) shutDown(drain time.Duration) {
	d.mu.Lock()
	d.closed = true
	d.changed.Signal()
	d.mu.Unlock()
	d.stop(everyPartition, drain)
}

func everyPartition(int32) bool { return true }

// release stops the partitions that match, waits for their messages, forgets them,
// and returns their offsets to commit. Calls must not overlap.
func (d *dispatcher) release(match func(id int32) bool, drain time.Duration) map[int32]kgo.EpochOffset {
	released := d.stop(match, drain)
	partitions := make([]*partition, len(released))
	for i, a := range released {
		a.unsettled.Wait()
		partitions[i] = a.partition
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	offsets := committable(partitions)
	for _, p := range partitions {
		d.schedule.remove(p)
		delete(d.assigned, p.id)
		if p.paused {
			// A pause would outlast the assignment, and stall the partition if it came back.
			d.setPaused(p.id, false)
		}
	}
	d.changed.Signal()
	return offsets
}

func committable(partitions []*partition) map[int32]kgo.EpochOffset {
	offsets := make(map[int32]kgo.EpochOffset, len(partitions))
	for _, p := range partitions {
		if position := p.committable(); position.Offset >= 0 {
			offsets[p.id] = position
		}
	}
	return offsets
}
