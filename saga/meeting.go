package saga

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// meeting is a participant's memory of one step of one saga.
type meeting struct {
	state  stepState
	result []byte
	// rejected is the token of the action that was last rejected.
	rejected string
}

type stepState string

const (
	stepOpen     stepState = "open"
	stepDone     stepState = "done"
	stepCanceled stepState = "canceled"
	stepUndone   stepState = "undone"
)

// meet answers a command, and calls run if it is to be carried out. An error of run's
// that is no rejection is returned, and changes nothing.
//
// A rejected action gets no undo, so it must never succeed later, even if its claim is
// gone. Only its token is refused: past the pivot it is sent again with a new one.
func (m *meeting) meet(c *command, now time.Time, run func(PastAction) ([]byte, error)) (answer, error) {
	switch {
	case c.kind == undoing && m.state == stepUndone:
		return answer{Verdict: accepted}, nil
	case c.kind != undoing && m.state == stepDone:
		return answer{Verdict: accepted, Result: m.result}, nil
	case c.kind != undoing && m.state != stepOpen:
		return answer{Verdict: refused, Reason: fmt.Sprintf("the step has been %s", m.state)}, nil
	case c.kind == doing && m.rejected != "" && m.rejected == pg.Name(c.token):
		return answer{Verdict: refused, Reason: "the step has been rejected"}, nil
	case m.state == stepOpen && now.After(c.expires):
		return answer{Verdict: expired, Reason: fmt.Sprintf("%s expired at %s, by the participant's clock", c.name, c.expires.UTC().Format(time.RFC3339))}, nil
	case c.kind == canceling:
		m.state = stepCanceled
		return answer{Verdict: refused, Reason: "the step has been canceled"}, nil
	}
	// The row may have been pruned while the saga waited at a later step.
	result, err := run(PastAction{Committed: m.state == stepDone || c.committed, IdempotencyKey: c.key.String()})
	if reason, ok := rejected(err); ok {
		if c.kind == doing {
			m.rejected = pg.Name(c.token)
		}
		return answer{Verdict: refused, Reason: reason}, nil
	}
	if err != nil {
		return answer{}, err
	}
	m.state, m.result = hoped[c.kind], result
	return answer{Verdict: accepted, Result: result}, nil
}

// hoped is the state in which each kind of command leaves a step if all goes well.
var hoped = map[phase]stepState{doing: stepDone, undoing: stepUndone, canceling: stepCanceled}
