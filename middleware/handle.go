package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/engine"
)

// HandleOption changes how [Consumer.Handle] runs its handler.
type HandleOption struct {
	groupSize int
	name      string
}

// Named is for a handler that you call yourself, outside a router. Its claims are kept under
// this name. Without one, all such handlers of a consumer have the name "", and an event that
// one has handled is a repeat for the others. In a router, the router's name counts.
func Named(name string) HandleOption { return HandleOption{name: name} }

// sharedGroupSize is about where a larger group stops being faster.
const sharedGroupSize = 256

// Shared lets up to 256 messages that are waiting share one transaction, which is several
// times faster. The handler is called for each in turn, with each key's in order.
//
// The messages then also share locks, now() and SET LOCAL, and one that fails has the
// others run again. It suits handlers that are quick and use only the database.
func Shared() HandleOption { return HandleOption{groupSize: sharedGroupSize} }

// Handle returns a Watermill handler that has fn take effect once for each event. fn may run several
// times, but only one run commits. The transaction commits if fn returns nil, and rolls back if it returns
// an error or panics. Each attempt gets a new transaction and a new copy of the
// message.
//
// A pgx.Tx takes its connection at its first statement, so a call to another service that
// comes before it holds none. For a *sql.Tx, see [Consumer.HandleLazy].
func (c *Consumer[T]) Handle(fn func(ctx context.Context, tx T, msg *message.Message) error, options ...HandleOption) message.NoPublishHandlerFunc {
	groupSize, name := 1, ""
	for _, option := range options {
		groupSize, name = max(groupSize, option.groupSize), cmp.Or(option.name, name)
	}
	return c.consume(groupSize, engine.CallerOf(name, fn), InTx(fn))
}

// HandleLazy is [Consumer.Handle] for a handler that takes its transaction when it needs it,
// by calling begin. Until then it holds no connection, on database/sql too.
func (c *Consumer[T]) HandleLazy(fn func(ctx context.Context, begin func() (T, error), msg *message.Message) error) message.NoPublishHandlerFunc {
	return c.consume(1, engine.CallerOf("", fn), lazily(fn))
}

func (c *Consumer[T]) consume(groupSize int, caller engine.Caller, fn func(context.Context, *message.Message) error) message.NoPublishHandlerFunc {
	handler := c.wrap(groupSize, caller, func(msg *message.Message) ([]*message.Message, error) { return nil, fn(msg.Context(), msg) })
	return func(msg *message.Message) error {
		_, err := handler(msg)
		return err
	}
}

// Middleware is a message.HandlerMiddleware, for a router or for one handler, that
// does what [Consumer.Handle] does. Handlers take the transaction with [Handler]
// or [InTx]. The messages that a handler returns go to the outbox in that
// transaction, for its publish topic, and not to the router's publisher.
//
// It is safe in any order with Watermill's own middleware. Once a function that
// had the transaction has failed, the attempt has failed, whatever other
// middleware makes of the error.
func (c *Consumer[T]) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return c.wrap(1, engine.CallerOf("", next), next)
}

var errTwoConsumers = inbox.Permanent(errors.New(
	"middleware: the handler is wrapped by two consumers, or is a batch or shared handler inside Middleware; wrap it once"))

func (c *Consumer[T]) wrap(groupSize int, caller engine.Caller, next message.HandlerFunc) message.HandlerFunc {
	work := engine.Each(groupSize, next).For(caller)
	return func(msg *message.Message) ([]*message.Message, error) {
		a := engine.AttemptAt(msg)
		switch {
		case a == nil:
			return nil, c.engine.Handle(msg, work)
		case a.Engine() != c.engine || groupSize > 1:
			return nil, a.Fail(errTwoConsumers)
		}
		return next(msg)
	}
}

// InTx gives fn the transaction of the [Consumer.Middleware] around it. The result
// fits cqrs.NewEventHandler and cqrs.NewCommandHandler. Call it once, when the
// handler is set up.
func InTx[T, V any](fn func(ctx context.Context, tx T, value V) error) func(ctx context.Context, value V) error {
	return lazily(func(ctx context.Context, begin func() (T, error), value V) error {
		tx, err := begin()
		if err != nil {
			return err
		}
		return fn(ctx, tx, value)
	})
}

func lazily[T, V any](fn func(ctx context.Context, begin func() (T, error), value V) error) func(ctx context.Context, value V) error {
	identity := new(byte)
	return func(ctx context.Context, value V) error {
		a := engine.AttemptIn(ctx)
		if a == nil {
			return engine.ErrNoAttempt
		}
		begin := func() (T, error) {
			lent, err := a.Tx(ctx)
			tx, ok := lent.(T)
			if err == nil && !ok {
				err = inbox.Permanent(fmt.Errorf("middleware: the handler takes a %v; use New for pgx.Tx and NewSQL for *sql.Tx", reflect.TypeFor[T]()))
			}
			return tx, err
		}
		return a.Use(identity, func() error { return fn(ctx, begin, value) })
	}
}

// Handler is [InTx] for a handler that returns messages.
func Handler[T any](fn func(ctx context.Context, tx T, msg *message.Message) ([]*message.Message, error)) message.HandlerFunc {
	type call struct {
		msg      *message.Message
		returned []*message.Message
	}
	inTx := InTx(func(ctx context.Context, tx T, c *call) (err error) {
		c.returned, err = fn(ctx, tx, c.msg)
		return err
	})
	return func(msg *message.Message) ([]*message.Message, error) {
		c := call{msg: msg}
		if err := inTx(msg.Context(), &c); err != nil {
			return nil, err
		}
		return c.returned, nil
	}
}

// Attempt returns the number of this attempt at the message, from 1, or 0 outside
// a handler. Only failures that the inbox counts raise it: not a deadlock, an
// outage or a shutdown.
func Attempt(ctx context.Context) int {
	if a := engine.AttemptIn(ctx); a != nil {
		return a.Number()
	}
	return 0
}
