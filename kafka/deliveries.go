package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
)

// deliveries runs a schedule: it hands tasks out as messages and waits for their
// Ack or Nack, with one goroutine for each slot in use.
type deliveries struct {
	out chan<- *message.Message
	// values is the context of Subscribe without its end, so that handlers can drain.
	values    context.Context
	nackDelay pause.Backoff
	// setPaused starts or stops fetching a partition. It is called with mu held.
	setPaused func(partition int32, paused bool)
	// room is raised when the buffer has room again, if wantRoom is set.
	room pause.Signal

	mu       sync.Mutex
	schedule schedule
	owned    map[int32]*ownership
	closed   bool
	wantRoom bool
}

// An ownership lasts from a partition's assignment to its release.
type ownership struct {
	*partition
	// stopping is closed when no more messages may be handed out.
	stopping chan struct{}
	// ctx ends when those handed out must give up.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (d *deliveries) assign(ids []int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range ids {
		if d.owned[id] == nil && !d.closed {
			ctx, cancel := context.WithCancel(d.values) //nolint:gosec // stop calls it.
			d.owned[id] = &ownership{partition: d.schedule.assign(id), stopping: make(chan struct{}), ctx: ctx, cancel: cancel}
		}
	}
}

func (d *deliveries) add(id int32, tasks []*task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	o := d.owned[id]
	if o == nil {
		return
	}
	for _, t := range tasks {
		d.schedule.add(o.partition, t)
	}
	d.fillSlots()
}

// start takes the next task, if one may run. mu must be held.
func (d *deliveries) start() (*ownership, *task) {
	t := d.schedule.next()
	if t == nil {
		return nil, nil
	}
	o := d.owned[t.Partition]
	o.running.Add(1)
	return o, t
}

// fillSlots starts all that may run. mu must be held.
func (d *deliveries) fillSlots() {
	for o, t := d.start(); t != nil; o, t = d.start() {
		go d.work(o, t)
	}
}

func (d *deliveries) work(o *ownership, t *task) {
	for t != nil {
		acked := d.deliver(o, t)
		if acked {
			t.dropPayload()
		}

		d.mu.Lock()
		if acked {
			d.schedule.finish(t)
			d.offerRoom(o.partition)
		} else {
			d.schedule.rest(t)
			d.retryLater(t)
		}
		o.running.Done()
		if o, t = d.start(); t != nil {
			d.fillSlots()
		}
		d.mu.Unlock()
	}
}

// deliver hands t out once and reports whether it was acked.
func (d *deliveries) deliver(o *ownership, t *task) bool {
	ctx, cancel := context.WithCancel(o.ctx)
	defer cancel()
	msg := t.message()
	msg.SetContext(ctx)
	acked, nacked := msg.Acked(), msg.Nacked()

	select {
	case d.out <- msg:
	case <-o.stopping:
		return false
	}
	select {
	case <-acked:
		return true
	case <-nacked:
		return false
	case <-o.ctx.Done():
		// Nack is false only if an Ack came first.
		return !msg.Nack()
	}
}

// retryLater wakes a resting task after its next delay. mu must be held.
func (d *deliveries) retryLater(t *task) {
	if t.partition.stopped {
		return
	}
	t.nacks++
	time.AfterFunc(d.nackDelay.After(t.nacks), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.schedule.wake(t)
		d.fillSlots()
	})
}

// progress returns the offsets that may be committed. It also resumes partitions
// for which the others have made room.
func (d *deliveries) progress() map[int32]kgo.EpochOffset {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.schedule.partitions {
		d.offerRoom(p)
	}
	return committable(d.schedule.partitions)
}

// stop hands out no more messages of the partitions that match, and cancels those
// that are still out after drain.
func (d *deliveries) stop(match func(id int32) bool, drain time.Duration) (stopped []*ownership) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, o := range d.owned {
		if !match(id) {
			continue
		}
		if !o.stopped {
			d.schedule.stop(o.partition)
			close(o.stopping)
		}
		time.AfterFunc(drain, o.cancel)
		stopped = append(stopped, o)
	}
	return stopped
}

// shutDown stops every partition and takes no new ones.
func (d *deliveries) shutDown(drain time.Duration) {
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.stop(everyPartition, drain)
}

func everyPartition(int32) bool { return true }

// release stops the partitions that match, waits for their messages, forgets them,
// and returns their offsets to commit. Calls must not overlap.
func (d *deliveries) release(match func(id int32) bool, drain time.Duration) map[int32]kgo.EpochOffset {
	released := d.stop(match, drain)
	for _, o := range released {
		o.running.Wait()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	partitions := make([]*partition, len(released))
	for i, o := range released {
		partitions[i] = o.partition
		d.schedule.remove(o.partition)
		delete(d.owned, o.id)
		if o.paused {
			// A pause would outlast the assignment, and stall the partition if it came back.
			d.setPaused(o.id, false)
		}
	}
	d.fillSlots()
	return committable(partitions)
}

func committable(partitions []*partition) map[int32]kgo.EpochOffset {
	offsets := make(map[int32]kgo.EpochOffset, len(partitions))
	for _, p := range partitions {
		if offset, ok := p.committable(); ok {
			offsets[p.id] = offset
		}
	}
	return offsets
}
