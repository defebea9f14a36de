package saga

import (
	"context"
	"database/sql"
	"reflect"
)

// Handler carries out one command in a [Participant]. It is made by [Handle], [HandleCall] or
// [HandleUndo].
type Handler struct {
	route
	topic string
	// runTime is set by NewParticipant.
	runTime *runTime
	// txType is the type of the transaction that run needs.
	txType reflect.Type
	// run is nil if the user's function is.
	run func(ctx context.Context, lend lender, c *command, action PastAction) (result []byte, err error)
}

// lender returns the pgx.Tx or *sql.Tx. It takes a connection only for the second.
type lender func() (any, error)

// beginSQL is what a handler takes in place of a *sql.Tx if it calls outside first.
type beginSQL = func() (*sql.Tx, error)

// borrow returns what a handler takes for its transaction.
func borrow[T any](lend lender) (tx T, err error) {
	if begin, lazy := any(&tx).(*beginSQL); lazy {
		*begin = func() (*sql.Tx, error) { return borrow[*sql.Tx](lend) }
		return tx, nil
	}
	lent, err := lend()
	tx, _ = lent.(T)
	return tx, err
}

type route struct {
	command string
	undo    bool
}

// Handle has fn carry out a command that has no result. It takes effect once for each step of each
// saga. Its writes and the reply commit together. If it returns [Reject] they are rolled back and the
// saga is told; any other error is tried again.
//
// T is pgx.Tx, which takes its connection at its first statement, so a call to another
// service that comes before that holds none. For [NewParticipantSQL], T is *sql.Tx, or
// func() (*sql.Tx, error) for a handler that calls outside before it needs the transaction.
func Handle[Req, T any](cmd Command[Req, None], fn func(ctx context.Context, tx T, req Req) error) Handler {
	return newHandler(cmd, false, fn != nil, func(ctx context.Context, tx T, req Req, _ PastAction, _ string) ([]byte, error) {
		return nil, fn(ctx, tx, req)
	})
}

// HandleCall is [Handle] for a command that has a result, which [Call] can keep.
func HandleCall[Req, Res, T any](cmd Command[Req, Res], fn func(ctx context.Context, tx T, req Req) (Res, error)) Handler {
	results := cmd.results()
	return newHandler(cmd, false, fn != nil, func(ctx context.Context, tx T, req Req, _ PastAction, replyTo string) ([]byte, error) {
		res, err := fn(ctx, tx, req)
		if err != nil {
			return nil, err
		}
		return results.encode(ctx, replyTo, res)
	})
}

// PastAction is what an undo is told of the action that it takes back.
type PastAction struct {
	// Committed says whether the action's transaction committed. If not it never
	// will, and there is nothing in the database to take back.
	Committed bool
	// IdempotencyKey is the action's. Even one that never committed may have used it:
	// a card can be charged by a transaction that then rolls back.
	IdempotencyKey string
}

// HandleUndo has fn carry out a command that is some step's Undo. It takes effect once. It runs whether or
// not the action did, so look at action.Committed.
func HandleUndo[Req, Res, T any](cmd Command[Req, Res], fn func(ctx context.Context, tx T, req Req, action PastAction) error) Handler {
	return newHandler(cmd, true, fn != nil, func(ctx context.Context, tx T, req Req, action PastAction, _ string) ([]byte, error) {
		return nil, fn(ctx, tx, req, action)
	})
}

func newHandler[Req, Res, T any](cmd Command[Req, Res], undo, given bool, run func(ctx context.Context, tx T, req Req, action PastAction, replyTo string) ([]byte, error)) Handler {
	h := Handler{route: route{cmd.Name, undo}, topic: cmd.Topic, txType: reflect.TypeFor[T]()}
	if h.txType == reflect.TypeFor[beginSQL]() {
		h.txType = reflect.TypeFor[*sql.Tx]()
	}
	requests := cmd.requests()
	if given {
		h.run = func(ctx context.Context, lend lender, c *command, action PastAction) ([]byte, error) {
			req, err := requests.decode(ctx, c.headers, c.payload)
			if err != nil {
				return nil, err
			}
			tx, err := borrow[T](lend)
			if err != nil {
				return nil, err
			}
			return run(ctx, tx, req, action, c.replyTo)
		}
	}
	return h
}
