package saga

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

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
	pivotEnd := len(p.steps)
	for i, s := range p.steps {
		err := s.check(i >= pivotEnd)
		switch {
		case err != nil:
		case p.index(s.name) != i:
			err = errors.New("an earlier step has the same Name")
		case s.do != nil && s.do.signal != "" && p.signals[s.do.signal] != i:
			err = fmt.Errorf("a later step awaits %s too; give each its own signal", s.do.signal)
		}
		if err != nil {
			return fmt.Errorf("step %d, %q: %w", i+1, s.name, err)
		}
		if s.pivot {
			pivotEnd = s.next
		}
	}
	return nil
}

func (s planStep) check(pastPivot bool) error {
	switch {
	case s.parallel && s.branches > 0:
		return errors.New("it is in an All, and so cannot have an All of its own")
	case s.parallel && s.pivot:
		return errors.New("it is in an All; make the step that has the All the Pivot")
	case s.branches > 0 && (s.do != nil || s.undo != nil):
		return errors.New("it has All, so its Do and Undo belong in the steps of that")
	case s.branches == 0 && s.do == nil:
		return errors.New("it has no Do")
	case s.attempts < 0:
		return errors.New("its Attempts is negative")
	case pastPivot && s.pivot:
		return errors.New("an earlier step is already the Pivot")
	case s.do != nil && s.do.signal != "" && !s.timeoutSet:
		return errors.New("it awaits a signal, so it needs a Timeout")
	case s.undo == nil:
	case pastPivot:
		return errors.New("it comes after the Pivot, so its Undo would never run")
	case s.do.waits():
		return errors.New("it only waits, so it has nothing to undo")
	case s.undo.waits():
		return errors.New("an Undo cannot wait; use Send or Local")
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
	case a.invalid != nil:
		return a.invalid
	case !a.remote():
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
