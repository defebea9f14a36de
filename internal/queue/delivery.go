package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pause"
)

// Delivery is one attempt at a stored message. It travels in the message's
// context, so that the middleware can say more than Ack and Nack do.
type Delivery struct {
	Queue Queue
	// ID is the event id that the message is stored under.
	ID string
	// Attempts counts those before this one.
	Attempts int
	History
	// Alone: the message has failed or is suspect, and should share no batch.
	Alone bool
	// Lifetime ends when the feed stops.
	Lifetime context.Context

	seq     int64
	due     bool
	message *message.Message
	result  atomic.Pointer[Result]
}

// Result is the middleware's word on a delivery. The zero value is success.
type Result struct {
	// Err is a failed attempt.
	Err     error
	Reached bool
	// Skipped: no attempt was made, or it was cut short through no fault of the message.
	Skipped bool
}

// Settle is called before the message is acked or nacked.
func (d *Delivery) Settle(r Result) { d.result.Store(&r) }

type deliveryKey struct{}

// DeliveryOf returns the delivery of a message that comes from the inbox, or nil.
func DeliveryOf(msg *message.Message) *Delivery {
	d, _ := msg.Context().Value(deliveryKey{}).(*Delivery)
	if d == nil || d.message.UUID != msg.UUID {
		return nil // the context has been handed on to another message
	}
	return d
}

// A lane is suspect once its holder has died this many times in a row, and its
// first message is a dead letter at fatalCrashes.
const (
	suspectCrashes = 2
	fatalCrashes   = 4
)

// run is some messages of a lane that the feed holds, and what came of them.
type run struct {
	lane       Lane
	careful    bool
	crashes    int
	deliveries []*Delivery

	done    int // so many from the first have succeeded
	failure *Failure
	reached bool // by any attempt at the message that failed
}

var (
	errNacked  = errors.New("the message was nacked")
	errDropped = errors.New("a middleware before Millrace's refused the stored message, dropped it or acked it early")
)

// work delivers a run's messages in order, until one does not succeed.
func (f *Feed) work(ctx context.Context, r *run) {
	for _, d := range r.deliveries {
		if !d.due {
			return
		}
		var result Result
		if r.crashes >= fatalCrashes {
			result.Err = Permanent(fmt.Errorf("the process died %d times in a row while handling this message", r.crashes))
		} else {
			result = f.deliver(ctx, d)
		}
		if result.Err != nil {
			r.reached = d.Reached || result.Reached
			r.failure = new(f.policy.Judge(d.Attempts+1, result.Err))
			d.Queue.Report(d.ID, *r.failure)
		}
		if result.Err != nil || result.Skipped {
			return
		}
		r.done++
	}
}

// lastWord is how long a delivery may still be settled once the feed is stopping.
const lastWord = 2 * time.Second

func (f *Feed) deliver(ctx context.Context, d *Delivery) Result {
	msgCtx, cancel := context.WithCancel(context.WithValue(ctx, deliveryKey{}, d))
	defer cancel()
	d.Lifetime = ctx
	d.message.SetContext(msgCtx)
	if ctx.Err() != nil {
		return Result{Skipped: true}
	}
	select {
	case f.out <- d.message:
	case <-ctx.Done():
		return Result{Skipped: true}
	}
	var acked bool
	select {
	case <-d.message.Acked():
		acked = true
	case <-d.message.Nacked():
	case <-f.gaveUp:
	}
	switch result := d.result.Load(); {
	case result != nil:
		return *result
	case acked && f.storeFirst:
		return Result{}
	case ctx.Err() != nil:
		return Result{Skipped: true}
	case f.storeFirst:
		return Result{Err: errNacked}
	case f.handler.Load() == nil:
		// It may be another handler's message, so this is not held against it.
		pause.For(ctx, time.Second)
		return Result{Skipped: true}
	default:
		return Result{Err: errDropped}
	}
}
