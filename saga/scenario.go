package saga

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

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
	// elapsed is the saga's age. Only Timeout moves it.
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
	s.record = record{name: p.name, version: p.version, state: p.begin("scenario", uuid.New(), time.Time{}, "replies", raw)}
	s.driver = driver{plan: p, state: &s.record.state, now: func() time.Duration { return s.elapsed }, policy: retry.Policy{MaxAttempts: 1}}
	return s.rest()
}

// Succeed has a step take effect. A [Call] gets the zero result; give it another with [Reply].
func (s *Scenario[D]) Succeed(step string) *Scenario[D] {
	s.t.Helper()
	return s.expect(step, doing).conclude(nil, nil)
}

// Reject has a step, or its undo, say no. For a step that is being canceled, it has
// the participant confirm that the step never took effect.
func (s *Scenario[D]) Reject(step, reason string) *Scenario[D] {
	s.t.Helper()
	return s.expect(step, s.state.Phase).conclude(nil, Reject(reason))
}

// Undo has a step's undo take effect.
func (s *Scenario[D]) Undo(step string) *Scenario[D] {
	s.t.Helper()
	return s.expect(step, undoing).conclude(nil, nil)
}

// Timeout lets the deadline of a step's command, undo or cancellation pass.
func (s *Scenario[D]) Timeout(step string) *Scenario[D] {
	s.t.Helper()
	s.expect(step, s.state.Phase)
	if s.state.Deadline == 0 {
		s.fatalf("%s has no deadline to pass", step)
	}
	s.elapsed = s.state.Deadline
	return s.then(wake{due: s.state.deadlineAt()})
}

// Run runs the step's local action or undo with tx, which is nil if it needs none. An
// error other than a rejection leaves the saga stuck, as its last attempt would.
func (s *Scenario[D]) Run(ctx context.Context, tx pgx.Tx, step string) *Scenario[D] {
	s.t.Helper()
	s.expect(step, s.state.Phase)
	if !s.state.Ready {
		s.fatalf("%s has no local action to run", step)
	}
	w, err := s.plan.work(ctx, tx, s.state)
	return s.conclude(w.data, err)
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

// Info returns the saga as [Store.Get] would. It started at the zero time.
func (s *Scenario[D]) Info() Info { return s.record.info() }

// Request returns the request of the command that the saga is waiting on, which must be cmd.
func Request[D, Req, Res any](s *Scenario[D], cmd Command[Req, Res]) Req {
	s.t.Helper()
	s.awaited(cmd.Name)
	if s.state.Phase == canceling {
		s.fatalf("%s is being canceled", cmd.Name)
	}
	req, err := decode[Req](cmd.Name, s.sent[len(s.sent)-1].payload)
	s.must(err)
	return req
}

// Reply answers the command that the saga is waiting on, which must be cmd.
func Reply[D, Req, Res any](s *Scenario[D], cmd Command[Req, Res], result Res) *Scenario[D] {
	s.t.Helper()
	s.awaited(cmd.Name)
	raw, err := encode("the result of "+cmd.Name, &result)
	s.must(err)
	return s.conclude(raw, nil)
}

func (s *Scenario[D]) awaited(command string) {
	s.t.Helper()
	if !s.state.Awaiting || s.plan.action(s.state).command != command {
		s.fatalf("the saga is not waiting on %s", command)
	}
}

func (s *Scenario[D]) expect(step string, want phase) *Scenario[D] {
	s.t.Helper()
	switch at := s.state; {
	case at.Finished:
		s.fatalf("the saga is %s, and not at %s", at.status(), step)
	case at.Step != step || at.Phase != want && (at.Phase != canceling || want != doing):
		s.fatalf("the saga is at %q of %s, and not at %q of %s", at.Phase, at.Step, want, step)
	case !at.Ready && !at.Awaiting:
		s.fatalf("the saga is stuck: %s", at.Problem)
	}
	return s
}

// conclude ends the local work or the command that is under way. The bytes are the
// data that the first leaves, or the result of the second.
func (s *Scenario[D]) conclude(bytes []byte, err error) *Scenario[D] {
	sent := token{s.state.Phase, s.state.Attempt, s.state.key(s.state.Step), s.state.Step}
	switch {
	case s.state.Ready && err != nil:
		return s.then(worked{failure: s.policy.Judge(1, err)})
	case s.state.Ready:
		return s.then(worked{data: bytes})
	case err != nil:
		return s.then(reply{sent, answer{Verdict: refused, Reason: err.Error()}})
	default:
		return s.then(reply{sent, answer{Verdict: accepted, Result: bytes}})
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
