package middleware

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/queue"
	"github.com/millrace-go/millrace/outbox"
)

// delivery is a message on its way through the middleware. It comes live through
// a subscription, from the inbox, or with neither, when there is no inbox.
type delivery struct {
	msg *message.Message
	ctx context.Context
	// handler is the name in the router, and queue.Handler the same as it is stored.
	handler string
	queue   queue.Queue
	live    *arrival
	stored  *queue.Delivery

	event claims.Event
	// noID is why the message is refused. Its event then has a stand-in id.
	noID     error
	lane     queue.Lane
	attempts int
	queue.History
	tracing
	// timeout is what a Timeout further out gave it, and release ends the context
	// that was made in place of that one's.
	timeout time.Duration
	release func()
	// cleared: it is past probation.
	cleared bool

	// err is for the router. It is nil if the message is done with, or stored.
	err error
	// skipped: err is no fault of the message.
	skipped bool
}

var errBareSubscriber = errors.New("middleware: the subscriber is not wrapped, so a failed message could not come back; " +
	"give the router once.Subscriber(sub), or set Config.DisableInbox")

// It does not wrap context.Canceled, which is not logged.
var errEndedContext = errors.New("middleware: the message's context had ended before its handler began; " +
	"unless this is a shutdown or a rebalance, put Timeout before any middleware that runs the handler again")

// receive returns nil if the message is not to be handled.
func (c *core) receive(msg *message.Message) (*delivery, error) {
	ctx := msg.Context()
	d := &delivery{msg: msg, ctx: ctx, handler: message.HandlerNameFromCtx(ctx), stored: queue.DeliveryOf(msg)}
	name := pg.Name(d.handler)
	d.queue = queue.Queue{Ledger: c.Ledger, Handler: name}

	sub, _ := ctx.Value(arrivalKey{c}).(*arrival)
	if sub != nil {
		if d.queue = sub.feed.Bind(name); d.queue.Handler != name {
			return nil, fmt.Errorf("middleware: one subscription feeds both %q and %q; give each handler once.Subscriber(sub)", d.queue.Handler, name)
		}
	}
	switch {
	case d.stored != nil && !d.stored.Queue.StoreFirst() && (sub == nil || d.stored.Queue.Handler != name):
		d.stored.Settle(queue.Result{Skipped: true})
		return nil, nil // it is another handler's, and now the feed knows whose it is
	case d.stored != nil:
		d.attempts, d.History = d.stored.Attempts, d.stored.History
	case sub != nil && sub.content.IsZero():
		return nil, errors.New("middleware: a middleware before Millrace's has changed a stored message's UUID; use Config.ID in its place")
	case sub != nil:
		d.live = sub
	case !c.noInbox && message.SubscribeTopicFromCtx(ctx) != "":
		pause.For(ctx, time.Second) // some subscribers redeliver at once
		return nil, c.handBack(d, errBareSubscriber)
	}

	select {
	case <-msg.Acked():
		// The subscriber has moved on and ended the context. This is the only chance.
		c.Log.Error("message was acked before it was handled, so a crash can lose it and its key is not kept in order; remove InstantAck",
			"handler", d.handler)
		d.ctx = context.WithoutCancel(ctx)
	default:
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil, c.handBack(d, errEndedContext)
		}
	}
	if d.live != nil {
		d.liftDeadline(d.live.Context)
	} else if d.stored != nil {
		d.liftDeadline(d.stored.Lifetime)
	}

	id, err := c.findID(msg)
	if err != nil {
		d.noID = inbox.Permanent(err)
		if d.stored != nil {
			id = d.stored.ID
		} else if id, err = dedup.FromPosition(msg); err != nil {
			id = outbox.NewID()
		}
	}
	d.event = claims.NewEvent(id, millrace.Time(msg))
	if d.live != nil {
		d.lane = d.queue.Lane(millrace.Key(msg), d.event.ID)
		d.event.Lane = d.lane[:]
	}
	d.Reached = d.Reached || c.returned.take(d)
	return d, nil
}

func (c *core) findID(msg *message.Message) (id string, err error) {
	defer recovered(&err)
	if id, err = c.id(msg); err == nil && id == "" {
		err = fmt.Errorf("%w: the config's ID function returned an empty one", dedup.ErrNoID)
	}
	return id, err
}

// recovered, when deferred, makes a panic a failure.
func recovered(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
	}
}

// speakable is called where a panic is recovered. An error that is a nil pointer
// panics when asked for its text, and must not do so later, where none is.
func speakable(err error) error {
	if err != nil {
		_ = err.Error()
	}
	return err
}

// begin returns a new attempt, and a copy of the message for it. Nothing that is
// done to the copy, an early Ack included, reaches the subscriber or the next attempt.
func (d *delivery) begin(c *core, tx any) (*attempt, *message.Message) {
	a := &attempt{core: c, delivery: d, tx: tx}
	msg := d.msg.Copy()
	msg.Payload = bytes.Clone(msg.Payload)
	from := cause.Cause{ID: d.event.ID, CorrelationID: msg.Metadata[millrace.MetaCorrelationID]}
	if from.CorrelationID == "" {
		from.CorrelationID = from.ID
	}
	msg.SetContext(cause.WithKey(cause.With(context.WithValue(d.traced(), attemptKey{}, a), from), idempotencyKey{d}))
	return a, msg
}

var errNacked = errors.New("middleware: the handler nacked the message")

func nacked(msg *message.Message) error {
	select {
	case <-msg.Nacked():
		return errNacked
	default:
		return nil
	}
}

// finish returns what the router is to be told.
func (c *core) finish(d *delivery) error {
	if d.release != nil {
		defer d.release()
	}
	if d.err != nil && d.Reached && (d.stored == nil || d.skipped) {
		c.returned.add(d)
	}
	switch {
	case d.skipped:
		if d.stored != nil {
			d.stored.Settle(queue.Result{Skipped: true})
		}
		return c.handBack(d, d.err)
	case d.stored != nil:
		d.stored.Settle(queue.Result{Err: d.err, Reached: d.Reached})
		return nil // the inbox records and logs a failure
	default:
		return d.err
	}
}

// handBack has a healthy message delivered again. It nacks, so that no IgnoreErrors
// further out can ack it. Where it can reach the subscriber's own message it also
// keeps the error to itself, or a PoisonQueue would publish a copy.
func (c *core) handBack(d *delivery, err error) error {
	if !errors.Is(err, context.Canceled) { // the router may have no logger
		c.Log.Warn("message was not handled and will be delivered again", "handler", d.handler, "error", err)
	}
	switch {
	case d.live != nil:
		d.live.original.Nack()
	case d.stored == nil:
		d.msg.Nack()
		return err
	}
	return nil
}
