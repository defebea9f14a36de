package middleware

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/headers"
)

// attempt is one transaction's try at a message. The transaction is handed out
// only by InTx, next to the code that uses it, so that no middleware in between
// can hide a failure or run that code twice.
type attempt struct {
	core     *core
	delivery *delivery
	tx       any

	mu      sync.Mutex
	entered []*byte
	inside  int
	left    sync.WaitGroup
	failure error
	over    bool
}

type attemptKey struct{}

func attemptIn(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}

// attemptAt returns the attempt that is under way at this very message. A context
// can be handed on to another message, and an attempt with it.
func attemptAt(msg *message.Message) *attempt {
	a := attemptIn(msg.Context())
	if a == nil || a.delivery.msg.UUID != msg.UUID || a.delivery.handler != message.HandlerNameFromCtx(msg.Context()) {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return nil
	}
	return a
}

var (
	errNoAttempt = errors.New("middleware: there is no transaction here; add the consumer's Middleware to the router, and keep the message's context")
	errTwice     = inbox.Permanent(errors.New("middleware: the handler was run twice in one transaction; put middleware that repeats it, such as Retry or Duplicator, before Millrace's"))
	errAbandoned = errors.New("middleware: the handler was still running when a middleware around it returned")
	errPanicked  = errors.New("middleware: the handler panicked")
	errSwallowed = errors.New("middleware: an earlier attempt failed and this one never ran the handler; " +
		"remove middleware that drops repeats, such as Deduplicator, from behind Millrace's")
)

func (a *attempt) enter(fn *byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.over:
		return errNoAttempt
	case a.failure == nil && slices.Contains(a.entered, fn):
		a.failure = errTwice
	case a.failure == nil:
		a.entered, a.inside = append(a.entered, fn), a.inside+1
		a.left.Add(1)
	}
	return a.failure
}

func (a *attempt) leave(err error) {
	_ = a.fail(err)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inside--
	a.left.Done()
}

// fail keeps the first failure, and returns err.
func (a *attempt) fail(err error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.failure == nil {
		a.failure = err
	}
	return err
}

// end waits until nothing has the transaction, and returns the attempt's failure
// given what the handler's middleware returned.
func (a *attempt) end(err error) error {
	a.mu.Lock()
	if a.over = true; a.inside > 0 && a.failure == nil {
		a.failure = errAbandoned
	}
	failure, reached := a.failure, len(a.entered) > 0
	a.mu.Unlock()
	a.left.Wait()

	switch {
	case err == nil && failure == nil && a.delivery.Reached && !reached:
		err = errSwallowed
	case err == nil:
		err = failure
	case failure != nil && failure != errPanicked && !errors.Is(err, failure): //nolint:errorlint // the mark itself
		err = errors.Join(failure, err)
	}
	a.delivery.Reached = a.delivery.Reached || reached
	return err
}

// InTx gives fn the transaction of the [Consumer.Middleware] around it. The result
// fits cqrs.NewEventHandler and cqrs.NewCommandHandler. Call it once, when the
// handler is set up.
func InTx[T, V any](fn func(ctx context.Context, tx T, value V) error) func(ctx context.Context, value V) error {
	identity := new(byte)
	return func(ctx context.Context, value V) error {
		a := attemptIn(ctx)
		if a == nil {
			return errNoAttempt
		}
		tx, ok := a.tx.(T)
		if !ok {
			return a.fail(inbox.Permanent(fmt.Errorf("middleware: the handler is a %T; use New for pgx.Tx and NewSQL for *sql.Tx", fn)))
		}
		if err := a.enter(identity); err != nil {
			return err
		}
		err := errPanicked
		defer func() { a.leave(err) }()
		err = speakable(fn(ctx, tx, value))
		return err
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
// a handler. Only failures that the inbox records raise it: not a deadlock, an
// outage or a shutdown.
func Attempt(ctx context.Context) int {
	if a := attemptIn(ctx); a != nil {
		return a.delivery.attempts + 1
	}
	return 0
}

// idempotencyKey is the same in every attempt of a handler at an event.
type idempotencyKey struct{ *delivery }

func (k idempotencyKey) String() string {
	name := headers.Append(headers.Append(nil, string(k.queue.Schema), k.queue.Consumer), k.handler, k.event.ID)
	return uuid.NewHash(sha256.New(), uuid.Nil, name, 8).String()
}
