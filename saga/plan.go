package saga

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"
)

const (
	maxSteps        = 100
	maxNameBytes    = 100
	maxIDBytes      = 255
	defaultAttempts = 5
	minTimeout      = 10 * time.Millisecond
	defaultTimeout  = time.Minute
	maxTimeout      = 10 * 365 * 24 * time.Hour
)

// extendedMark ends the stored steps of a saga that needs its [extension]. No step can have
// such a name, so a release that knows nothing of extensions finds that the saga's steps are
// not those of any definition, and holds it for an orchestrator that does.
const extendedMark = " (parallel steps, signals, timers or conditions)"

// plan is a Definition that has been checked, without its type.
type plan struct {
	name    string
	version int
	// steps has the steps of an All right after the step that has it. names and routes
	// are in the same order.
	steps  []planStep
	names  []string
	routes []stepRoute
	// stored is names as a saga stores them.
	stored []string
	// signals has the index of the step that awaits each.
	signals map[string]int
	onEnd   *endHook
}

type planStep struct {
	name string
	// condition is nil for a step that always runs.
	condition            func(data []byte) (bool, error)
	do, undo             *action
	timeout, undoTimeout time.Duration
	timeoutSet           bool
	attempts             int
	pivot                bool
	// branches is the length of its All, and parallel says that it is in one.
	branches int
	parallel bool
	// previous and next are the indexes of its neighbours, unless it is parallel. They are
	// out of range at either end.
	previous, next int
}

func (s planStep) needsExtension() bool {
	return s.condition != nil || s.branches > 0 || s.do != nil && s.do.waits()
}

// skips allows for a deploy having removed the condition since the saga came to the step.
func (s planStep) skips(data []byte) (bool, error) {
	if s.condition == nil {
		return false, nil
	}
	holds, err := s.condition(data)
	return !holds, err
}

func (s planStep) timeoutOf(p phase) time.Duration {
	if p == undoing || p == canceling {
		return s.undoTimeout
	}
	return s.timeout
}

func (d Definition[D]) plan() (*plan, error) {
	p := &plan{name: d.Name, version: d.Version, signals: map[string]int{}}
	previous := -1
	for _, s := range d.Steps {
		step := s.plan(Step[D]{})
		step.previous, step.next = previous, len(p.steps)+1+len(s.All)
		previous = len(p.steps)
		p.add(step)
		for _, branch := range s.All {
			step := branch.plan(s)
			step.parallel = true
			p.add(step)
		}
	}
	p.stored = p.names
	if slices.ContainsFunc(p.steps, planStep.needsExtension) {
		p.stored = append(slices.Clip(p.names), extendedMark)
	}
	if d.OnEnd != nil {
		p.onEnd = onEnd(d.OnEnd)
	} else if d.OnEndSQL != nil {
		p.onEnd = onEnd(d.OnEndSQL)
	}
	err := p.check()
	if d.OnEnd != nil && d.OnEndSQL != nil {
		err = errors.New("it has both OnEnd and OnEndSQL")
	}
	if err != nil {
		return nil, fmt.Errorf("saga: definition %q: %w", d.Name, err)
	}
	return p, nil
}

// plan takes the settings that s lacks from the step whose All it is in.
func (s Step[D]) plan(group Step[D]) planStep {
	step := planStep{
		name: s.Name, do: s.Do.action, undo: s.Undo.action, pivot: s.Pivot, branches: len(s.All),
		attempts:    cmp.Or(s.Attempts, group.Attempts, defaultAttempts),
		timeout:     cmp.Or(s.Timeout, group.Timeout, defaultTimeout),
		timeoutSet:  s.Timeout != 0 || group.Timeout != 0,
		undoTimeout: cmp.Or(s.UndoTimeout, group.UndoTimeout, s.Timeout, group.Timeout, defaultTimeout),
	}
	if s.If != nil {
		step.condition = func(stored []byte) (bool, error) {
			data, err := decode[D]("the saga's data", stored)
			return err == nil && s.If(data), err
		}
	}
	return step
}

func (p *plan) add(s planStep) {
	route := stepRoute{Do: s.do.destination(), Undo: s.undo.destination(), Pivot: s.pivot}
	if s.branches > 0 {
		route.Do = fmt.Sprintf("(all of %d)", s.branches)
	}
	if s.do != nil && s.do.signal != "" {
		p.signals[s.do.signal] = len(p.steps)
	}
	p.steps, p.names, p.routes = append(p.steps, s), append(p.names, s.name), append(p.routes, route)
}

// endHook is a definition's OnEnd.
type endHook struct {
	txType reflect.Type
	run    func(ctx context.Context, tx any, data []byte, outcome Outcome) error
}

func onEnd[D, T any](fn func(context.Context, T, D, Outcome) error) *endHook {
	return &endHook{reflect.TypeFor[T](), func(ctx context.Context, lent any, stored []byte, outcome Outcome) error {
		data, err := decode[D]("the saga's data", stored)
		if err != nil {
			return err
		}
		tx, _ := lent.(T)
		return fn(ctx, tx, data, outcome)
	}}
}

func (p *plan) index(step string) int { return slices.Index(p.names, step) }

// action returns what s is to do in its phase, or nil at the end and for a step that has All.
func (p *plan) action(s *state) *action {
	switch s.Phase {
	case ending:
		return nil
	case undoing:
		return p.steps[p.index(s.Step)].undo
	default:
		return p.steps[p.index(s.Step)].do
	}
}

// changed reports that s has a command out, or an undo to do, that the plan no longer
// has: a deploy has changed the step and not the version. Only a saga that was stored
// without its routes gets this far after such a change.
func (p *plan) changed(s *state) bool {
	if s.Phase != doing && s.Phase != undoing && s.Phase != canceling {
		return false
	}
	a := p.action(s)
	return a == nil || !a.remote() && (s.Attempt > 0 || s.Phase != doing && !s.Committed)
}

// needsTx reports whether the work that s is ready for is the user's, in the database.
func (p *plan) needsTx(s *state) bool {
	if s.Phase == ending {
		return p.onEnd != nil
	}
	a := p.action(s)
	return s.Phase != checking && a != nil && a.local()
}

// statementTimeout limits each statement of the local work that s is ready for.
func (p *plan) statementTimeout(s *state) time.Duration {
	if s.Phase == ending {
		return defaultTimeout
	}
	return p.steps[p.index(s.Step)].timeoutOf(s.Phase)
}

// planID is the watcher of the sagas that wait for a definition. No topic has such a name.
func planID(name string, version int, steps []string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q", name, version, steps))
	return fmt.Sprintf("#%x", sum[:12])
}
