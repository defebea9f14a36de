package check

import (
	"slices"
	"time"
)

// Step names one step of one saga.
type Step struct {
	Saga int64
	Name string
}

// Timeout is a saga that turned back because a step timed out.
type Timeout struct {
	Step
	// Due is no later than the step's deadline. Ended is when the saga finished.
	Due, Ended time.Time
}

// clockSlack covers the rounding of the broker's times, and small steps of the clock.
const clockSlack = 50 * time.Millisecond

func (r *Report) timeout(t Timeout, h History) {
	due := t.Due.Add(-clockSlack)
	replied, ok := h.Replies[t.Step]
	switch {
	case t.Name == "approve" && slices.Contains(h.Sagas[t.Saga], "signal"):
		r.add(Impatient, "saga %d: its signal had been taken", t.Saga)
	case ok && replied.Before(due):
		r.add(Impatient, "saga %d: %s was answered with %v to spare", t.Saga, t.Name, t.Due.Sub(replied))
	case t.Ended.Before(due):
		r.add(Impatient, "saga %d: %s had %v left", t.Saga, t.Name, t.Due.Sub(t.Ended))
	default:
		r.TimedOut++
	}
}
