package saga

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

const (
	maxSteps       = 100
	maxNameBytes   = 100
	maxIDBytes     = 255
	minTimeout     = 10 * time.Millisecond
	defaultTimeout = time.Minute
	maxTimeout     = 10 * 365 * 24 * time.Hour
)

// plan is a Definition that has been checked, without its type.
type plan struct {
	name    string
	version int
	steps   []planStep
	names   []string
	routes  []stepRoute
	onEnd   func(ctx context.Context, tx pgx.Tx, data []byte, outcome Outcome) error
}

type planStep struct {
	name                 string
	do, undo             *action
	timeout, undoTimeout time.Duration
	attempts             int
	pivot                bool
}

func (s planStep) timeoutOf(p phase) time.Duration {
	if p == undoing || p == canceling {
		return s.undoTimeout
	}
	return s.timeout
}

func (d Definition[D]) plan() (*plan, error) {
	p := &plan{name: d.Name, version: d.Version}
	for _, s := range d.Steps {
		p.names = append(p.names, s.Name)
		p.routes = append(p.routes, stepRoute{Do: s.Do.action.destination(), Undo: s.Undo.action.destination(), Pivot: s.Pivot})
		p.steps = append(p.steps, planStep{
			name: s.Name, do: s.Do.action, undo: s.Undo.action, pivot: s.Pivot, attempts: cmp.Or(s.Attempts, 5),
			timeout: cmp.Or(s.Timeout, defaultTimeout), undoTimeout: cmp.Or(s.UndoTimeout, s.Timeout, defaultTimeout),
		})
	}
	if d.OnEnd != nil {
		p.onEnd = func(ctx context.Context, tx pgx.Tx, stored []byte, outcome Outcome) error {
			data, err := decode[D]("the saga's data", stored)
			if err != nil {
				return err
			}
			return d.OnEnd(ctx, tx, data, outcome)
		}
	}
	if err := p.check(); err != nil {
		return nil, fmt.Errorf("saga: definition %q: %w", d.Name, err)
	}
	return p, nil
}

func (p *plan) check() error {
	if err := checkName("its Name", p.name, maxNameBytes); err != nil {
		return err
	}
	if p.version < 1 || p.version > math.MaxInt32 {
		return fmt.Errorf("its Version is %d; start at 1", p.version)
	}
	if len(p.steps) == 0 || len(p.steps) > maxSteps {
		return fmt.Errorf("it has %d steps, and must have 1 to %d", len(p.steps), maxSteps)
	}
	pastPivot := false
	for i, s := range p.steps {
		err := s.check(pastPivot)
		if err == nil && p.index(s.name) != i {
			err = errors.New("an earlier step has the same Name")
		}
		if err != nil {
			return fmt.Errorf("step %d, %q: %w", i+1, s.name, err)
		}
		pastPivot = pastPivot || s.pivot
	}
	return nil
}

func (s planStep) check(pastPivot bool) error {
	switch {
	case s.do == nil:
		return errors.New("it has no Do")
	case s.attempts < 0:
		return errors.New("its Attempts is negative")
	case pastPivot && s.pivot:
		return errors.New("an earlier step is already the Pivot")
	case s.undo == nil:
	case pastPivot:
		return errors.New("it comes after the Pivot, so its Undo would never run")
	case s.undo.apply != nil:
		return errors.New("an Undo has no result to keep; use Send")
	case s.undo.local() && !s.do.local():
		return errors.New("a Local Undo could not stop the command from taking effect late; send the participant a command")
	}
	return cmp.Or(checkName("its Name", s.name, maxNameBytes), checkTimeout("its Timeout", s.timeout),
		checkTimeout("its UndoTimeout", s.undoTimeout), s.do.check(), s.undo.check())
}

func checkTimeout(what string, timeout time.Duration) error {
	if timeout > maxTimeout {
		return fmt.Errorf("%s is %v, but must be at most ten years", what, timeout)
	}
	return setting.CheckDuration(what, timeout, minTimeout)
}

func (a *action) check() error {
	switch {
	case a == nil:
		return nil
	case a.incomplete:
		return errors.New("a function given to Send, Call or Local is nil")
	case a.local():
		return nil
	}
	return checkCommand(a.command, a.topic)
}

func checkCommand(name, topic string) error {
	return cmp.Or(checkName("a command's Name", name, maxNameBytes), checkTopic("the Topic of "+name, topic))
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func checkTopic(what, topic string) error {
	if !topicName.MatchString(topic) {
		return fmt.Errorf("%s is %.80q, and must be 1 to 249 letters, digits, dots, _ and -", what, topic)
	}
	return nil
}

func checkName(what, name string, limit int) error {
	switch {
	case name == "":
		return fmt.Errorf("%s is empty", what)
	case len(name) > limit:
		return fmt.Errorf("%s is over the limit of %d bytes", what, limit)
	case !pg.IsText(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.TrimSpace(name) != name:
		return fmt.Errorf("%s, %q, must be UTF-8 with no control characters and no space around it", what, name)
	}
	return nil
}

func (p *plan) index(step string) int { return slices.Index(p.names, step) }

// action returns what s is to do in its phase, or nil at the end.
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
	if s.Phase == ending || s.Phase == keeping {
		return false
	}
	a := p.action(s)
	return a == nil || a.local() && (s.Attempt > 0 || s.Phase != doing && !s.Committed)
}

// needsTx reports whether the work that s is ready for is the user's, in the database.
func (p *plan) needsTx(s *state) bool {
	if a := p.action(s); a != nil {
		return a.local()
	}
	return p.onEnd != nil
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
