package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox"
)

var (
	errBareSubscriber = errors.New("middleware: the subscriber is not wrapped, so a failed message could not come back; " +
		"give the router once.Subscriber(sub), or set Config.DisableInbox")
	errChangedUUID = errors.New("middleware: a middleware before Millrace's has changed a stored message's UUID; use Config.ID in its place")
	// It does not wrap context.Canceled, which is not logged.
	errEndedContext = errors.New("middleware: the message's context had ended before its handler began; " +
		"unless this is a shutdown or a rebalance, put Timeout before any middleware that runs the handler again")
)

// admit returns the message's delivery, and whether the caller is to submit it. If not,
// it is settled or someone else will settle it.
func (e *Engine) admit(msg *message.Message, work *Work) (d *Delivery, admitted bool, err error) {
	ctx := msg.Context()
	name := message.HandlerNameFromCtx(ctx)
	d, _ = ctx.Value(deliveryKey{}).(*Delivery)
	subscribed := d != nil && (d.sub.inbox == e.inbox || d.sub.storeFirst && d.content.UUID == msg.UUID)
	if subscribed {
		h, err := d.sub.handlerOf(e, name, d)
		switch {
		case errors.Is(err, errNotReady):
			d.settleUnhandled(result{outcome: interrupted})
			return d, false, nil
		case err != nil:
			return nil, false, err
		case d.stored != nil && d.content.UUID != msg.UUID && d.takenBy.Load() == nil:
			return nil, false, errChangedUUID
		case d.takenBy.CompareAndSwap(nil, h):
			return d, d.prepare(h, msg, work), nil
		case d.content.UUID == msg.UUID:
			return d, false, nil // a middleware further out has run the handler again
		}
		// The context has been handed on to another message.
	}

	if name == "" {
		name = e.nameOutsideRouter(work.caller)
	}
	h := e.handlerFor(handlerKey{name: name})
	d = &Delivery{Context: ctx, original: msg, content: store.Content{Metadata: msg.Metadata, Payload: msg.Payload}, done: make(chan struct{})}
	if !subscribed && !e.NoInbox && message.SubscribeTopicFromCtx(ctx) != "" {
		pause.For(ctx, time.Second) // some subscribers redeliver at once
		d.handler = h
		d.refuse(errBareSubscriber)
		return d, false, nil
	}
	return d, d.prepare(h, msg, work), nil
}

// refuse hands back a delivery that has not been submitted.
func (d *Delivery) refuse(err error) {
	d.settle(handedBack(err))
	d.logHandBack()
}

// prepare fills in a delivery for its handler. If it must not run, prepare settles it and
// reports false.
func (d *Delivery) prepare(h *handler, msg *message.Message, work *Work) bool {
	d.handler, d.work, d.msg, d.ctx = h, work, msg, msg.Context()
	if d.stored != nil && !d.sub.storeFirst && d.stored.run.Handler != h.queue.Handler {
		// The message belongs to another handler of the topic. Skip it.
		d.refuse(context.Canceled)
		return false
	}

	d.lifetime, d.flow = d.ctx, flow.From(d.ctx)
	deadline, hasDeadline := d.ctx.Deadline()
	switch {
	case closed(msg.Acked()):
		// The subscriber has moved on and ended the context. This is the only chance.
		h.log.Error("message was acked before it was handled, so a crash can lose it and its key is not kept in order; remove InstantAck")
		d.lifetime, d.flow = context.Background(), nil
	case errors.Is(d.ctx.Err(), context.Canceled):
		d.refuse(errEndedContext)
		return false
	case hasDeadline && d.sub != nil:
		// A Timeout further out starts as a message arrives. Under a backlog most of it would
		// go on waiting, so it is lifted here and set anew for each run.
		d.lifetime, d.timeout = d.Context, max(time.Until(deadline)+d.waitedForRecord, 1)
	}
	d.key = msg.Metadata[wire.MetaKey]
	d.identify()
	return true
}

// identify finds the event that the message stands for.
func (d *Delivery) identify() {
	id, err := d.handler.engine.findID(d.msg)
	if err != nil {
		d.refusal = retry.Permanent(err)
		id = d.standInID()
	}
	event := store.NewEvent(id, d.msg.Metadata, store.FingerprintOf(d.content.Metadata[wire.MetaKey], d.content.Payload))
	if d.stored != nil && d.stored.ID != event.ID && d.stored.ID == event.OwnID() {
		// It was a dead letter for having another event's id, and a person has let it run.
		event.ID, d.ownID = d.stored.ID, true
	}
	d.setEvent(event)
}

// standInID returns an id under which a message without one can be stored.
func (d *Delivery) standInID() string {
	if d.stored != nil {
		return d.stored.ID
	}
	if id, err := dedup.FromPosition(d.msg); err == nil {
		return id
	}
	return outbox.NewID()
}

func (d *Delivery) setEvent(event store.Event) {
	d.lookup.Event = event
	if d.sub == nil {
		return
	}
	d.lane = d.handler.queue.Lane(d.key, event.ID)
	if d.stored == nil {
		d.lookup.Lane = &d.lane
	}
}

func (e *Engine) findID(msg *message.Message) (id string, err error) {
	defer recoverInto(&err)
	id, err = e.ID(msg)
	if err == nil && wire.IsUnsetID(id) {
		return "", fmt.Errorf("%w: the config's ID function returned an empty or unset one", dedup.ErrNoID)
	}
	return id, checkTypedNil(err)
}
