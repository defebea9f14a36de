package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/wire"
)

// Attempt is one message's part in a run, and the context that its handler gets.
//
// The transaction is handed out only by [Attempt.Use], next to the code that uses it, so
// that no middleware in between can hide a failure or run that code twice.
type Attempt struct {
	// Context is the run's, and says when the handler must stop.
	context.Context
	// values is the message's own context, if the run has other messages too.
	values context.Context
	run    *run
	// msg is a copy. Nothing that is done to it, an early Ack included, reaches the
	// subscriber or the next attempt.
	msg                          *message.Message
	uuid, eventID, correlationID string
	number                       int
	// reachedBefore and reached say whether an earlier attempt, and this one, got as far as Use.
	reachedBefore bool
	reached       atomic.Bool
	// ignored: the handler had no interest in the message.
	ignored atomic.Bool

	mu sync.Mutex
	// users identify the functions that have had the transaction, and inside counts those that still do.
	users   []*byte
	inside  int
	left    sync.WaitGroup
	failure error
	over    bool
}

func (a *Attempt) init(ctx context.Context, r *run, d *Delivery) {
	a.Context, a.run = ctx, r
	a.uuid, a.eventID = d.msg.UUID, d.lookup.ID
	a.number, a.reachedBefore = d.history.attempts+1, d.progress.Reached
	if r.work.size > 1 {
		a.values = r.traced(ctx, d)
	}
	a.msg = message.NewMessage(d.msg.UUID, bytes.Clone(d.msg.Payload))
	if d.msg.Metadata != nil {
		a.msg.Metadata = maps.Clone(d.msg.Metadata)
	}
	a.correlationID = cmp.Or(a.msg.Metadata[wire.MetaCorrelationID], a.eventID)
	a.msg.SetContext(a)
}

type attemptKey struct{}

// Value prefers the message's values to the run's.
func (a *Attempt) Value(key any) any {
	switch key.(type) {
	case attemptKey:
		return a
	case cause.ContextKey:
		return cause.Cause{ID: a.eventID, CorrelationID: a.correlationID}
	case cause.IdempotencyContextKey:
		return (*idempotencyKey)(a)
	}
	if a.values != nil {
		if value := a.values.Value(key); value != nil {
			return value
		}
	}
	return a.Context.Value(key)
}

// AttemptIn returns the attempt that a context belongs to, or nil.
func AttemptIn(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{}).(*Attempt)
	return a
}

// AttemptAt returns the attempt that is under way at this very message, or nil. A context
// can be handed on to another message, and an attempt with it.
func AttemptAt(msg *message.Message) *Attempt {
	a := AttemptIn(msg.Context())
	if a == nil || a.uuid != msg.UUID || message.HandlerNameFromCtx(a) != message.HandlerNameFromCtx(msg.Context()) {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return nil
	}
	return a
}

// Number counts the message's attempts, from 1.
func (a *Attempt) Number() int { return a.number }

// Ignore says that the handler passes the message over, so that its success is no sign
// that what the handler calls is up.
func (a *Attempt) Ignore() { a.ignored.Store(true) }

// Engine returns the engine that runs the attempt.
func (a *Attempt) Engine() *Engine { return a.run.handler.engine }

// Tx returns the pgx.Tx or *sql.Tx. It is for a function that [Attempt.Use] has called.
func (a *Attempt) Tx(ctx context.Context) (any, error) { return a.run.tx.Lend(ctx) }

// HandlerTx returns the transaction itself, for a handler of Millrace's own that works on either driver.
func (a *Attempt) HandlerTx() *pg.HandlerTx { return a.run.tx }

// ErrNoAttempt is the error of a function that needs a transaction where there is none.
var ErrNoAttempt = errors.New("middleware: there is no transaction here; add the consumer's Middleware to the router, and keep the message's context")

var (
	errTwice = retry.Permanent(errors.New("middleware: the handler was run twice in one transaction; " +
		"put middleware that repeats it, such as Retry or Duplicator, before Millrace's"))
	errAbandoned = errors.New("middleware: the handler was still running when a middleware around it returned")
	errPanicked  = errors.New("middleware: the handler panicked")
	// errSwallowed keeps an event from being claimed although its handler never succeeded.
	errSwallowed = errors.New("middleware: an earlier attempt failed and this one never ran the handler; " +
		"remove middleware that drops repeats, such as Deduplicator, from behind Millrace's")
)

// Use calls a function that uses the transaction. Its failure is the attempt's, whatever
// its caller makes of the error. user is the same for every call of one function.
func (a *Attempt) Use(user *byte, fn func() error) error {
	if err := a.enter(user); err != nil {
		return err
	}
	err := errPanicked
	defer func() { a.leave(err) }()
	err = checkTypedNil(fn())
	return err
}

func (a *Attempt) enter(user *byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.over:
		return ErrNoAttempt
	case a.failure != nil:
	case slices.Contains(a.users, user):
		a.failure = errTwice
	default:
		a.users = append(a.users, user)
		a.inside++
		a.left.Add(1)
		a.reached.Store(true)
	}
	return a.failure
}

func (a *Attempt) leave(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = cmp.Or(a.failure, err)
	a.inside--
	a.left.Done()
}

// Fail makes the attempt fail with err, unless it has failed before, and returns err.
func (a *Attempt) Fail(err error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.failure = cmp.Or(a.failure, err)
	return err
}

// end waits until nothing has the transaction, and returns the attempt's failure given
// what the handler's middleware returned.
func (a *Attempt) end(err error) error {
	a.mu.Lock()
	a.over = true
	if a.inside > 0 {
		a.failure = cmp.Or(a.failure, errAbandoned)
	}
	failure := a.failure
	a.mu.Unlock()
	a.left.Wait()

	switch {
	case err == nil && failure == nil && a.reachedBefore && !a.reached.Load():
		return errSwallowed
	case err == nil:
		return failure
	case failure != nil && !errors.Is(failure, errPanicked) && !errors.Is(err, failure):
		return errors.Join(failure, err)
	}
	return err
}

// idempotencyKey is the same in every attempt of a handler at an event.
type idempotencyKey Attempt

func (k *idempotencyKey) String() string {
	h := k.run.handler
	name := headers.Append(headers.Append(nil, string(h.queue.Schema), h.queue.Name), h.keyName(), k.eventID)
	return uuid.NewHash(sha256.New(), uuid.Nil, name, 8).String()
}

// recoverInto, when deferred, makes a panic a failure.
func recoverInto(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
	}
}

// checkTypedNil is called where a panic is recovered. An error that is a nil pointer
// panics when asked for its text, and must not do so later, where none is.
func checkTypedNil(err error) error {
	if err != nil {
		_ = err.Error()
	}
	return err
}
