package consume

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/flow"
)

// A delivery is one sending of a task. It is also its message's context, which saves
// wrapping that once more to hold the [flow.Delivery].
type delivery struct {
	context.Context
	cancel context.CancelFunc

	dispatcher *dispatcher
	assignment *assignment
	task       *task
	msg        *message.Message
	// previousNacked is closed by a Nack of the key's message before this one. It is
	// nil if that message was no longer out when this one started.
	previousNacked <-chan struct{}
}

var _ flow.Delivery = (*delivery)(nil)

// newDelivery returns a delivery whose message is still empty. mu must be held.
func (d *dispatcher) newDelivery(t, previous *task) *delivery {
	next := &delivery{dispatcher: d, assignment: d.assigned[t.key.partition.id], task: t}
	next.Context, next.cancel = context.WithCancel(d.values)
	next.msg = message.NewMessageWithContext(next, "", nil)
	if previous != nil {
		next.previousNacked = previous.delivery.msg.Nacked()
	}
	return next
}

func (d *delivery) Value(key any) any {
	if _, ok := key.(flow.ContextKey); ok {
		return d
	}
	return d.Context.Value(key)
}

func (d *delivery) Widen(n int) {
	owner := d.dispatcher
	if int64(n) <= owner.widest.Load() {
		return
	}
	owner.mu.Lock()
	defer owner.mu.Unlock()
	owner.schedule.concurrency = max(owner.schedule.concurrency, n)
	owner.widest.Store(int64(owner.schedule.concurrency))
	owner.changed.Signal()
}

func (d *delivery) Next() {
	owner := d.dispatcher
	owner.mu.Lock()
	defer owner.mu.Unlock()
	if d.task.delivery == d {
		owner.schedule.allowNext(d.task)
		owner.changed.Signal()
	}
}

func (d *delivery) Upcoming(n int) (upcoming []flow.Upcoming) {
	d.dispatcher.mu.Lock()
	defer d.dispatcher.mu.Unlock()
	for t := d.task.follower; t != nil && len(upcoming) < n; t = t.follower {
		upcoming = append(upcoming, flow.Upcoming{UUID: t.record.UUID(), Key: t.record.Key})
	}
	return upcoming
}

func (*delivery) Drains() bool { return true }

func (d *delivery) Order() uint64 { return d.task.key.order }

func (d *delivery) Stale() bool {
	select {
	case <-d.previousNacked:
		return true
	default:
		return false
	}
}
