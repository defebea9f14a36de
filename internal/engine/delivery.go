package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
)

// shutdownGrace is how long a handler that is running may go on once its subscription ends.
const shutdownGrace = 5 * time.Second

// Delivery is one message on its way through a consumer. A subscription makes it and sets
// it as the message's context, which is how it crosses the router.
type Delivery struct {
	// Context is the one that the subscriber gave the message.
	context.Context
	// sub is nil if the message was passed to a handler directly. It then has no inbox.
	sub *Subscription
	// original is the subscriber's own message, which a middleware may have copied.
	original *message.Message
	// content is the message before any middleware had it. That is what must be stored, or
	// a middleware that decodes or decrypts would do so twice.
	content store.Content
	// stored is nil unless the message comes from the inbox.
	stored *storedMessage

	// takenBy is the handler that has admitted the delivery, and will settle it.
	takenBy atomic.Pointer[handler]
	// done is closed when it is settled.
	done chan struct{}

	// These are set when it is admitted.
	handler *handler
	work    *Work
	// msg and ctx are as the handler was given them.
	msg *message.Message
	ctx context.Context
	// lifetime ends when the delivery must stop.
	lifetime context.Context
	// timeout is what a Timeout further out gave it, or zero.
	timeout time.Duration
	// waitedForRecord is how long it waited for its handler to be put on record.
	waitedForRecord time.Duration
	flow            flow.Delivery
	key             string
	lane            store.Lane

	// These are guarded by the handler's lock. While the delivery is being looked up, the
	// look-up has the field lookup to itself.
	chain    *chain
	lookup   store.Lookup
	progress store.Progress
	history  history
	decision decision
	// refusal is why it must not run unless it turns out to be a repeat.
	refusal error
	// ownID: another event has its id, so lookup has the one that store.Event.OwnID gives.
	ownID bool
	// reserved is the id that it has to itself in this process, or "".
	reserved string
	// noted: it has been tracked for a crash. suspect: a process died while handling it.
	noted, suspect bool
	// leaving: it was told to stop while it was running.
	leaving bool
}

type deliveryKey struct{}

// Value lets the handler find the delivery.
func (d *Delivery) Value(key any) any {
	switch key.(type) {
	case deliveryKey:
		return d
	case flow.ContextKey:
		if d.stored != nil {
			return d.stored
		}
	}
	return d.Context.Value(key)
}

// policy returns nil if the delivery has no inbox.
func (d *Delivery) policy() *retry.Policy {
	if d.sub == nil {
		return nil
	}
	return &d.sub.inbox.policy
}

// await returns once the delivery is settled, and stops it if its lifetime or its
// subscription ends first. One that has not started is handed back at once.
func (d *Delivery) await() {
	var stopping <-chan struct{}
	if d.sub != nil {
		stopping = d.sub.stopping
	}
	select {
	case <-d.done:
		return
	case <-d.lifetime.Done():
	case <-stopping:
	}
	running := d.handler.withdraw(d)
	if running == nil {
		return
	}
	select {
	case <-d.done:
		return
	case <-d.lifetime.Done():
	}
	// Most subscribers end their messages' contexts as soon as they are closed.
	drained := d.flow != nil && d.flow.Drains()
	if closed(stopping) && !drained {
		select {
		case <-d.done:
		case <-time.After(shutdownGrace):
		}
	}
	// A deadline is the run's own too, and ends it with the right error.
	if errors.Is(d.lifetime.Err(), context.Canceled) {
		running.tx.Cancel(errInterrupted)
	}
	<-d.done
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// answer returns what the router is to be told of a settled delivery. One that came through
// a subscription has been dealt with, so a PoisonQueue further out must see no error.
func (d *Delivery) answer() error {
	if d.sub != nil || d.decision.action == ack {
		return nil
	}
	return d.decision.Err
}

// logHandBack says why a message comes again, since the router may have no logger.
func (d *Delivery) logHandBack() {
	if d.decision.action == handBack && !errors.Is(d.decision.Err, context.Canceled) {
		d.handler.log.Warn("message was not handled and will be delivered again", "error", d.decision.Err)
	}
}

// settle ends the delivery's life. It is called once.
func (d *Delivery) settle(final decision) {
	d.decision = final
	switch {
	case d.stored != nil && final.action != ack:
		d.stored.run.stopped.Store(true)
	case final.action == handBack:
		// Nacking here keeps an IgnoreErrors further out from acking it.
		d.original.Nack()
	}
	close(d.done)
}
