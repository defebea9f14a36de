package saga

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// Command is a request of type Req to a participant, which answers with a Res. Both
// travel as JSON. Any number of commands may share a topic, if one participant
// handles them all.
type Command[Req, Res any] struct {
	Name  string
	Topic string
}

// None is the result of a command that has none.
type None = struct{}

// Action is made by [Send], [Call] or [Local].
type Action[D any] struct{ action *action }

// action is an Action that works on JSON. It has either run or request.
type action struct {
	command, topic string
	request        func(data []byte) (payload []byte, err error)
	apply          func(data, result []byte) (changed []byte, err error)
	run            func(ctx context.Context, tx pgx.Tx, data []byte) (changed []byte, err error)
	// incomplete: it was given a nil function.
	incomplete bool
}

func (a *action) local() bool { return a.run != nil }

// Send sends the command that request makes of the saga's data, and waits for its reply.
func Send[D, Req, Res any](cmd Command[Req, Res], request func(D) Req) Action[D] {
	return Action[D]{&action{
		command: cmd.Name, topic: cmd.Topic, incomplete: request == nil,
		request: func(stored []byte) ([]byte, error) {
			data, err := decode[D]("the saga's data", stored)
			if err != nil {
				return nil, err
			}
			return encode("the command "+cmd.Name, new(request(data)))
		},
	}}
}

// Call is [Send] that also keeps the result, by way of keep. A reply that comes after
// the step has timed out is not kept, so an undo must not depend on it.
func Call[D, Req, Res any](cmd Command[Req, Res], request func(D) Req, keep func(*D, Res)) Action[D] {
	a := Send(cmd, request)
	a.action.incomplete = a.action.incomplete || keep == nil
	a.action.apply = func(stored, payload []byte) ([]byte, error) {
		result, err := decode[Res]("the result of "+cmd.Name, payload)
		if err != nil {
			return nil, err
		}
		return change(stored, func(data *D) error {
			keep(data, result)
			return nil
		})
	}
	return a
}

// Local runs fn in the orchestrator's transaction, where it may change the data. If
// fn returns an error or panics, its writes and its changes are rolled back. An error
// is tried again as [OrchestratorConfig.Inbox] says, and then the saga is stuck.
//
// No other saga's code runs in the transaction, unless
// [OrchestratorConfig.ShareTransactions] is set. fn may be rolled back and run again,
// so leave outside services to a participant.
func Local[D any](fn func(ctx context.Context, tx pgx.Tx, data *D) error) Action[D] {
	return Action[D]{&action{
		incomplete: fn == nil,
		run: func(ctx context.Context, tx pgx.Tx, stored []byte) ([]byte, error) {
			return change(stored, func(data *D) error { return fn(ctx, tx, data) })
		},
	}}
}

// Reject returns the error by which a step says no for good, such as "out of stock".
// It may be wrapped. The step's writes are rolled back and earlier steps are undone.
// An undo, or a step past the pivot, cannot say no, and is tried again.
func Reject(reason string) error { return &rejection{reason} }

type rejection struct{ reason string }

func (r *rejection) Error() string { return r.reason }

func rejected(err error) (reason string, ok bool) {
	if r, ok := errors.AsType[*rejection](err); ok {
		return r.reason, true
	}
	return "", false
}
