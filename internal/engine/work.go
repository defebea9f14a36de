package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/outbox"
)

// Work is a user's handler, and how its messages are grouped into transactions.
type Work struct {
	// size is the most messages in a transaction.
	size int
	// workers is the most transactions at once, or zero for as many as there are connections.
	workers int
	caller  Caller
	call    func(ctx context.Context, attempts []Attempt) error
}

// Each returns the work of a handler that takes one message, with up to size in a transaction.
func Each(size int, handler message.HandlerFunc) *Work {
	return &Work{size: size, call: func(_ context.Context, attempts []Attempt) error {
		for i := range attempts {
			if err := attempts[i].call(handler); err != nil {
				return err
			}
		}
		return nil
	}}
}

// Batch returns the work of a handler that takes all the messages of a transaction at once.
func Batch(size, workers int, handler func(ctx context.Context, tx any, msgs []*message.Message) error) *Work {
	return &Work{size: size, workers: workers, call: func(ctx context.Context, attempts []Attempt) (err error) {
		defer recoverInto(&err)
		tx, err := attempts[0].run.tx.Lend(ctx)
		if err != nil {
			return err
		}
		msgs := make([]*message.Message, len(attempts))
		for i := range attempts {
			msgs[i] = attempts[i].msg
		}
		err = checkTypedNil(handler(ctx, tx, msgs))
		for i := range attempts {
			err = cmp.Or(err, nacked(attempts[i].msg))
		}
		return err
	}}
}

// maxSharedGroups bounds the groups, and so the messages in flight, on a large pool.
const maxSharedGroups = 8

func (w *Work) maxGroups(connections int) int {
	return cmp.Or(w.workers, min(connections, maxSharedGroups))
}

// inFlight returns how many messages fill every group. A single group has the next one gather behind it.
func (w *Work) inFlight(connections int) int { return w.size * max(w.maxGroups(connections), 2) }

var errNoPublishTopic = retry.Permanent(errors.New("middleware: the handler returned a nil message, or returned messages and has no publish topic"))

// call runs a handler that takes one message, and adds the messages that it returns to the outbox.
func (a *Attempt) call(handler message.HandlerFunc) error {
	ctx := a.msg.Context()
	returned, err := callGuarded(handler, a.msg)
	if err := a.end(err); err != nil || len(returned) == 0 {
		return err
	}
	topic := message.PublishTopicFromCtx(ctx)
	if topic == "" || slices.Contains(returned, nil) {
		return errNoPublishTopic
	}
	writer := outbox.Writer{Schema: string(a.run.handler.queue.Schema)}
	return writer.Publisher(ctx, &a.run.tx.Last).Publish(topic, returned...)
}

func callGuarded(handler message.HandlerFunc, msg *message.Message) (returned []*message.Message, err error) {
	defer recoverInto(&err)
	returned, err = handler(msg)
	if err == nil {
		err = nacked(msg)
	}
	return returned, checkTypedNil(err)
}

var errNacked = errors.New("middleware: the handler nacked the message")

func nacked(msg *message.Message) error {
	if closed(msg.Nacked()) {
		return errNacked
	}
	return nil
}
