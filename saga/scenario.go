package saga

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/retry"
)

// TestingT is the part of *testing.T that a [Scenario] uses.
type TestingT interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Scenario takes one saga through the orchestrator's own transitions, with no database,
// broker or clock. You say what becomes of each step, and the test fails if the saga
// is not at that step. Local actions run only through [Scenario.Run], and OnEnd does not.
type Scenario[D any] struct {
	t TestingT
	driver
	record record
	// elapsed is the saga's age. Only Timeout and Wake move it.
	elapsed time.Duration
}

// NewScenario starts a saga, whose id is "scenario".
func NewScenario[D any](t TestingT, definition Definition[D], data D) *Scenario[D] {
	t.Helper()
	s := &Scenario[D]{t: t}
	p, err := definition.plan()
	s.must(err)
	raw, err := encode("the saga's data", &data)
	s.must(err)
	s.record = record{name: p.name, version: p.version, state: p.begin("scenario", uuid.New(), time.Now(), "replies", raw)}
	s.driver = driver{plan: p, state: &s.record.state, now: func() time.Duration { return s.elapsed }, policy: retry.Policy{MaxAttempts: 1}}
	return s.rest()
}

// Succeed has a step succeed. A local action's function is not called; see [Scenario.Run]. A [Call] gets
// the zero result; give it another with [Reply].
func (s *Scenario[D]) Succeed(step string) *Scenario[D] {
	s.t.Helper()
	return s.conclude(s.expect(step, doing), nil, nil)
}

// Reject has a step, or its undo, say no. For a step that is being canceled, it has
// the participant confirm that the step never took effect.
func (s *Scenario[D]) Reject(step, reason string) *Scenario[D] {
	s.t.Helper()
	return s.conclude(s.expect(step, anyPhase), nil, Reject(reason))
}

// Fail has the participant report that its handler has failed and will be tried again.
func (s *Scenario[D]) Fail(step string, err error) *Scenario[D] {
	s.t.Helper()
	at := s.expect(step, anyPhase)
	if at.Attempt == 0 {
		s.fatalf("%s has sent no command", step)
	}
	return s.then(reply{at.token(), answer{Verdict: expired, Retrying: true, Reason: err.Error()}})
}

// Undo has a step's undo take effect.
func (s *Scenario[D]) Undo(step string) *Scenario[D] {
	s.t.Helper()
	return s.conclude(s.expect(step, undoing), nil, nil)
}

// Timeout lets the deadline of a step's command, undo, cancellation or signal pass. The
// deadlines of the steps beside it pass only when they are named.
func (s *Scenario[D]) Timeout(step string) *Scenario[D] {
	s.t.Helper()
	at := s.expect(step, anyPhase)
	if at.Deadline == 0 || !at.Awaiting {
		s.fatalf("%s has no deadline to pass", step)
	}
	return s.then(s.reach(at))
}

// Wake lets a step's timer run out.
func (s *Scenario[D]) Wake(step string) *Scenario[D] {
	s.t.Helper()
	return s.then(s.reach(s.expect(step, sleeping)))
}

// reach moves the clock to a step's deadline.
func (s *Scenario[D]) reach(at *state) input {
	s.elapsed = max(s.elapsed, at.Deadline)
	return deadlineOf(at.Step)
}

// deadlineOf is a [wake] for one step only.
type deadlineOf string

func (step deadlineOf) apply(m *move) { m.onStep(string(step), m.passDeadline) }

// Run runs the step's local action or undo with tx, which is nil if it needs none. An
// error other than a rejection leaves the saga stuck, as its last attempt would.
func (s *Scenario[D]) Run(ctx context.Context, tx any, step string) *Scenario[D] {
	s.t.Helper()
	at := s.expect(step, anyPhase)
	if !at.Ready {
		s.fatalf("%s has no local action to run", step)
	}
	if want := s.plan.action(at).txType; tx != nil && !reflect.TypeOf(tx).AssignableTo(want) {
		s.fatalf("%s takes a %v, not a %T", step, want, tx)
	}
	w, err := s.plan.work(ctx, tx, at, s.elapsed)
	return s.conclude(at, w.data, err)
}

// Abort is [Store.Abort], except that past the pivot it does nothing.
func (s *Scenario[D]) Abort(reason string) *Scenario[D] { return s.then(abort{reason}) }

// Resume is [Store.Resume].
func (s *Scenario[D]) Resume() *Scenario[D] {
	s.t.Helper()
	return s.Is(Stuck).then(resume{})
}

// Is fails the test unless the saga has the status.
func (s *Scenario[D]) Is(status Status) *Scenario[D] {
	s.t.Helper()
	if s.state.status() != status {
		s.fatalf("the saga is %s, not %s", s.state.status(), status)
	}
	return s
}

// Data returns the saga's data as it is now.
func (s *Scenario[D]) Data() D {
	s.t.Helper()
	data, err := decode[D]("the saga's data", s.state.Data)
	s.must(err)
	return data
}

// Info returns the saga as [Store.Get] would. It started when the scenario was made.
func (s *Scenario[D]) Info() Info { return s.record.info() }

// Request returns the request of cmd, which the saga must be waiting on. Of parallel
// steps that wait on the same command, it takes the first.
func Request[D, Req, Res any](s *Scenario[D], cmd Command[Req, Res]) Req {
	s.t.Helper()
	at := s.awaited(cmd.Name)
	if at.Phase == canceling {
		s.fatalf("%s is being canceled", cmd.Name)
	}
	var payload []byte
	for _, c := range s.sent {
		if c.key == at.key(at.Step) {
			payload = c.payload
		}
	}
	req, err := cmd.requests().decodeStored(context.Background(), payload)
	s.must(err)
	return req
}

// Reply answers cmd, which the saga must be waiting on. Of parallel steps that wait on
// the same command, it answers the first.
func Reply[D, Req, Res any](s *Scenario[D], cmd Command[Req, Res], result Res) *Scenario[D] {
	s.t.Helper()
	at := s.awaited(cmd.Name)
	raw, err := cmd.results().encode(context.Background(), s.state.ReplyTo, result)
	s.must(err)
	return s.conclude(at, raw, nil)
}

// Deliver sends the saga a signal, which may be early. The test fails where [Signal.Send]
// would, and for a repeat.
func Deliver[D, S any](s *Scenario[D], signal Signal[S], value S) *Scenario[D] {
	s.t.Helper()
	if !s.state.Takes[signal.Name] {
		s.fatalf("the saga would not take %s", signal.Name)
	}
	raw, err := encode("the signal "+signal.Name, &value)
	s.must(err)
	s.state.Signals = append(s.state.Signals, storedSignal{signal.Name, string(raw)})
	return s.then(signaled{})
}

func (s *Scenario[D]) awaited(command string) *state {
	s.t.Helper()
	for _, p := range s.state.current() {
		at := s.state.view(p)
		if at.Awaiting && s.plan.action(at).command == command {
			return at
		}
	}
	s.fatalf("the saga is not waiting on %s", command)
	return nil
}

const anyPhase phase = ""

// expect returns a view of the saga at the step, which must be in that phase.
func (s *Scenario[D]) expect(step string, want phase) *state {
	s.t.Helper()
	at := s.state
	for _, p := range s.state.current() {
		if p.Step == step {
			at = s.state.view(p)
		}
	}
	if want == anyPhase {
		want = at.Phase
	}
	switch {
	case at.Finished:
		s.fatalf("the saga is %s, and not at %s", at.status(), step)
	case at.Phase == forked:
		s.fatalf("the saga is at the steps of %s, and %s is not one of them", at.Step, step)
	case at.Step != step || at.Phase != want && (at.Phase != canceling || want != doing):
		s.fatalf("the saga is at %q of %s, and not at %q of %s", at.Phase, at.Step, want, step)
	case at.Phase == joined || at.Phase == cleared:
		s.fatalf("%s is %s", step, at.stepInfo().State)
	case at.Stuck && !at.Awaiting:
		s.fatalf("the saga is stuck: %s", at.Problem)
	}
	return at
}

// conclude ends the local work or the command that is under way at a step. The bytes are
// the data that the first leaves, or the result of the second.
func (s *Scenario[D]) conclude(at *state, bytes []byte, err error) *Scenario[D] {
	s.t.Helper()
	switch {
	case at.Ready && err != nil:
		return s.then(worked{step: at.Step, failure: s.policy.Judge(1, err)})
	case at.Ready:
		return s.then(worked{step: at.Step, data: bytes})
	case at.Attempt == 0:
		s.fatalf("%s only waits; use Deliver, Timeout or Wake", at.Step)
		return s
	case err != nil:
		return s.then(reply{at.token(), answer{Verdict: refused, Reason: err.Error()}})
	default:
		h, result := unpack(bytes)
		return s.then(reply{at.token(), answer{Verdict: accepted, Result: result, Headers: headers.Pack(h)}})
	}
}

func (s *Scenario[D]) then(in input) *Scenario[D] {
	s.apply(in)
	return s.rest()
}

func (s *Scenario[D]) rest() *Scenario[D] {
	s.must(s.settle())
	if s.state.Ready && s.state.Phase == ending {
		s.apply(worked{})
	}
	return s
}

func (s *Scenario[D]) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

func (s *Scenario[D]) fatalf(format string, args ...any) {
	s.t.Helper()
	var history strings.Builder
	for _, e := range s.state.History {
		fmt.Fprintf(&history, "\n\t%s", e)
	}
	s.t.Fatalf("%s; so far:%s", fmt.Sprintf(format, args...), &history)
}
