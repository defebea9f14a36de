package saga

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Handler is made by [Handle], [HandleCall] or [HandleUndo].
type Handler struct {
	route
	topic string
	// runTime is set by NewParticipant.
	runTime *runTime
	// run is nil if the user's function is.
	run func(ctx context.Context, tx pgx.Tx, payload []byte, action PastAction) (result []byte, err error)
}

type route struct {
	command string
	undo    bool
}

// Handle has fn carry out a command that has no result, at most once to success for
// each step of each saga. Its writes and the reply commit together. If it returns
// [Reject] they are rolled back and the saga is told; any other error is tried again.
func Handle[Req any](cmd Command[Req, None], fn func(ctx context.Context, tx pgx.Tx, req Req) error) Handler {
	return newHandler(cmd, false, fn != nil, func(ctx context.Context, tx pgx.Tx, req Req, _ PastAction) ([]byte, error) {
		return nil, fn(ctx, tx, req)
	})
}

// HandleCall is [Handle] for a command that has a result, which [Call] can keep.
func HandleCall[Req, Res any](cmd Command[Req, Res], fn func(ctx context.Context, tx pgx.Tx, req Req) (Res, error)) Handler {
	return newHandler(cmd, false, fn != nil, func(ctx context.Context, tx pgx.Tx, req Req, _ PastAction) ([]byte, error) {
		res, err := fn(ctx, tx, req)
		if err != nil {
			return nil, err
		}
		return encode("the result of "+cmd.Name, &res)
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

// HandleUndo has fn carry out a command that is some step's Undo, at most once to
// success. It runs whether or not the action did, so look at action.Committed.
func HandleUndo[Req, Res any](cmd Command[Req, Res], fn func(ctx context.Context, tx pgx.Tx, req Req, action PastAction) error) Handler {
	return newHandler(cmd, true, fn != nil, func(ctx context.Context, tx pgx.Tx, req Req, action PastAction) ([]byte, error) {
		return nil, fn(ctx, tx, req, action)
	})
}

func newHandler[Req, Res any](cmd Command[Req, Res], undo, given bool, run func(context.Context, pgx.Tx, Req, PastAction) ([]byte, error)) Handler {
	h := Handler{route: route{cmd.Name, undo}, topic: cmd.Topic}
	what := "the command " + cmd.Name
	if given {
		h.run = func(ctx context.Context, tx pgx.Tx, payload []byte, action PastAction) ([]byte, error) {
			req, err := decode[Req](what, payload)
			if err != nil {
				return nil, err
			}
			return run(ctx, tx, req, action)
		}
	}
	return h
}
