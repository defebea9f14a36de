package saga

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/inbox"
)

// Command is a request of type Req to a participant, which answers with a Res. Any number of
// commands may share a topic, if one participant handles them all.
type Command[Req, Res any] struct {
	Name  string
	Topic string
	// Codec encodes requests and results; JSON if nil. A [None] needs none.
	Codec codec.Codec
	// ResultCodec, if set, encodes results in place of Codec.
	ResultCodec codec.Codec
}

// None is the result of a command that has none.
type None = struct{}

// Action is what a [Step] does or undoes. It is made by [Send], [Call], [Local], [Await], [Sleep] or
// [SleepUntil].
type Action[D any] struct{ action *action }

// action is an Action that works on JSON. It has one of request, run, signal and sleep.
type action struct {
	command, topic string
	request        func(ctx context.Context, data []byte) (payload []byte, err error)
	// apply takes a command's result or a signal's value into the data. It may be nil.
	apply func(ctx context.Context, data, value []byte) (changed []byte, err error)
	// packsResult means that the result has a codec, which needs the reply's headers too.
	packsResult bool
	run         func(ctx context.Context, tx any, data []byte) (changed []byte, err error)
	// txType is the type of the transaction that run needs.
	txType reflect.Type
	signal string
	sleep  func(data []byte, now time.Time) (time.Duration, error)
	// sleepFor is zero unless sleep always returns it.
	sleepFor time.Duration
	// invalid is what was wrong with the arguments that it was made from.
	invalid error
}

func (a *action) remote() bool { return a.request != nil }
func (a *action) local() bool  { return a.run != nil }
func (a *action) waits() bool  { return !a.remote() && !a.local() }

func refuseNil(constructor string, isNil bool) error {
	if isNil {
		return fmt.Errorf("a function given to %s is nil", constructor)
	}
	return nil
}

// Send sends the command that request makes of the saga's data, and waits for its reply.
func Send[D, Req, Res any](cmd Command[Req, Res], request func(D) Req) Action[D] {
	requests := cmd.requests()
	return Action[D]{&action{
		command: cmd.Name, topic: cmd.Topic, invalid: refuseNil("Send", request == nil),
		request: func(ctx context.Context, stored []byte) ([]byte, error) {
			data, err := decode[D]("the saga's data", stored)
			if err != nil {
				return nil, err
			}
			return requests.encode(ctx, cmd.Topic, request(data))
		},
	}}
}

// Call is [Send] that also keeps the result, by way of keep. A reply that comes after
// the step has timed out is not kept, so an undo must not depend on it.
func Call[D, Req, Res any](cmd Command[Req, Res], request func(D) Req, keep func(*D, Res)) Action[D] {
	a := Send(cmd, request)
	a.action.invalid = refuseNil("Call", request == nil || keep == nil)
	results := cmd.results()
	a.action.packsResult = results.codec != nil
	a.action.apply = func(ctx context.Context, stored, value []byte) ([]byte, error) {
		result, err := results.decodeStored(ctx, value)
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
//
// T is pgx.Tx, or *sql.Tx for an orchestrator from [NewOrchestratorSQL].
func Local[D, T any](fn func(ctx context.Context, tx T, data *D) error) Action[D] {
	return Action[D]{&action{
		invalid: refuseNil("Local", fn == nil), txType: reflect.TypeFor[T](),
		run: func(ctx context.Context, lent any, stored []byte) ([]byte, error) {
			tx, _ := lent.(T)
			return change(stored, func(data *D) error { return fn(ctx, tx, data) })
		},
	}}
}

// Await waits for a signal, for as long as the step's Timeout, which must be set. It then
// calls handle, unless that is nil, which may change the data or return [Reject].
//
// Any other error, or a value that is not an S, is tried again as in a [Local] step. The
// saga meanwhile takes another value of the signal in its place.
func Await[D, S any](signal Signal[S], handle func(*D, S) error) Action[D] {
	return Action[D]{&action{
		signal: signal.Name, invalid: checkName("its signal's Name", signal.Name, maxNameBytes),
		apply: func(_ context.Context, stored, raw []byte) ([]byte, error) {
			value, err := decode[S]("the signal "+signal.Name, raw)
			if err != nil || handle == nil {
				return nil, err
			}
			return change(stored, func(data *D) error { return handle(data, value) })
		},
	}}
}

// Sleep waits for a time from 10 ms to ten years. The step's Timeout does not apply.
func Sleep[D any](d time.Duration) Action[D] {
	invalid := checkTimeout("its Sleep", d)
	if d <= 0 {
		invalid = fmt.Errorf("its Sleep is %v, but must be at least %v", d, minTimeout)
	}
	return Action[D]{&action{
		invalid: invalid, sleepFor: d,
		sleep: func([]byte, time.Time) (time.Duration, error) { return d, nil },
	}}
}

// SleepUntil waits until the time that when takes from the data, which is at most ten years
// away. A time that has passed is not waited for. The step's Timeout does not apply.
func SleepUntil[D any](when func(D) time.Time) Action[D] {
	return Action[D]{&action{
		invalid: refuseNil("SleepUntil", when == nil),
		sleep: func(stored []byte, now time.Time) (time.Duration, error) {
			data, err := decode[D]("the saga's data", stored)
			if err != nil {
				return 0, err
			}
			until := when(data)
			if until.Sub(now) > maxTimeout {
				return 0, inbox.Permanent(fmt.Errorf("SleepUntil was given %s, which is over ten years away", formatTime(until)))
			}
			return until.Sub(now), nil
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
