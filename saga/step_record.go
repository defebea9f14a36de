package saga

import (
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// stepRecord is what a participant stores of one step of one saga. The action, its undo
// and its cancellation can arrive in any order, and all are judged against it.
type stepRecord struct {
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

// respond answers a command, and calls run if it is to be carried out. An error of run's
// that is no rejection is returned, and changes nothing.
//
// A rejected action gets no undo, so it must never succeed later, even if its claim is
// gone. Only its token is refused: past the pivot it is sent again with a new one.
func (r *stepRecord) respond(c *command, now time.Time, usualRunTime time.Duration, run func(PastAction) ([]byte, error)) (answer, error) {
	switch {
	case c.kind == undoing && r.state == stepUndone:
		return answer{Verdict: accepted}, nil
	case c.kind != undoing && r.state == stepDone:
		return answer{Verdict: accepted, Result: r.result}, nil
	case c.kind != undoing && r.state != stepOpen:
		return answer{Verdict: refused, Reason: fmt.Sprintf("the step has been %s", r.state)}, nil
	case c.kind == doing && r.rejected != "" && r.rejected == pg.Name(c.token):
		return answer{Verdict: refused, Reason: "the step has been rejected"}, nil
	case r.state == stepOpen && now.After(c.expires):
		return answer{Verdict: expired, Reason: fmt.Sprintf("%s expired at %s, by the participant's clock", c.name, c.expires.UTC().Format(time.RFC3339))}, nil
	case c.tooLateToStart(now, usualRunTime):
		return answer{Verdict: expired, Reason: fmt.Sprintf("%s was not started at %s, since its reply was due by %s", c.name, formatTime(now), formatTime(c.deadline))}, nil
	case c.kind == canceling:
		r.state = stepCanceled
		return answer{Verdict: refused, Reason: "the step has been canceled"}, nil
	}
	// The row may have been pruned while the saga waited at a later step.
	result, err := run(PastAction{Committed: r.state == stepDone || c.committed, IdempotencyKey: c.key.String()})
	if reason, ok := rejected(err); ok {
		if c.kind == doing {
			r.rejected = pg.Name(c.token)
		}
		return answer{Verdict: refused, Reason: reason}, nil
	}
	if err != nil {
		return answer{}, err
	}
	r.state, r.result = stateOnSuccess[c.kind], result
	return answer{Verdict: accepted, Result: result}, nil
}

// stateOnSuccess is the state in which each kind of command leaves a step when it succeeds.
var stateOnSuccess = map[phase]stepState{doing: stepDone, undoing: stepUndone, canceling: stepCanceled}
