package saga

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Status is where a saga stands.
type Status string

const (
	// Running sagas are going forward.
	Running Status = "running"
	// Compensating sagas are undoing their steps.
	Compensating Status = "compensating"
	// Waiting sagas have a definition that the orchestrator lacks. They go on by
	// themselves once it is deployed.
	Waiting Status = "waiting"
	// Stuck sagas are out of attempts. They go on if they are resumed, or if the reply
	// that they were waiting for comes after all.
	Stuck Status = "stuck"
	// Completed sagas have done every step.
	Completed Status = "completed"
	// Compensated sagas have undone every step that they did.
	Compensated Status = "compensated"
)

// Statuses returns every status.
func Statuses() []Status {
	return []Status{Running, Compensating, Waiting, Stuck, Completed, Compensated}
}

// Finished reports whether the status is final.
func (s Status) Finished() bool { return s == Completed || s == Compensated }

// EntryKind is a kind of thing that happens to a saga.
type EntryKind string

// The comments say what an [Entry] of each kind has for its Detail.
const (
	Started    EntryKind = "started"
	Sent       EntryKind = "sent" // the command
	Done       EntryKind = "done"
	Skipped    EntryKind = "skipped"
	Sleeping   EntryKind = "sleeping"  // for how long
	Awaiting   EntryKind = "awaiting"  // the signal
	Signaled   EntryKind = "signaled"  // the signal
	Rejected   EntryKind = "rejected"  // the reason
	TimedOut   EntryKind = "timed out" // what went unanswered
	Failed     EntryKind = "failed"    // the error, also of a participant's handler
	UndoSent   EntryKind = "undo sent" // the command
	Undone     EntryKind = "undone"
	CancelSent EntryKind = "cancel sent" // the command that is to be refused
	Canceled   EntryKind = "canceled"
	Ignored    EntryKind = "reply ignored" // what a late or repeated reply said
	GotStuck   EntryKind = "stuck"         // the last problem
	Resumed    EntryKind = "resumed"
	Aborted    EntryKind = "aborted"  // the reason
	Held       EntryKind = "waiting"  // the missing definition
	Finished   EntryKind = "finished" // the status
)

// Entry is a line of a saga's history.
type Entry struct {
	// After is the time since the saga started.
	After time.Duration `json:"after,omitempty"`
	Kind  EntryKind     `json:"kind"`
	// Step is empty for the saga as a whole, and for OnEnd.
	Step   string `json:"step,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// String leaves out the time, and escapes what a terminal would act on.
func (e Entry) String() string {
	text := strings.TrimSpace(e.Step + " " + string(e.Kind))
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return strings.ReplaceAll(strings.TrimSuffix(fmt.Sprintf("%q", text)[1:], `"`), `\"`, `"`)
}

// Info is a saga as it is stored.
type Info struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	// Outcome has the saga's ID and its Status, final or not. The rest of it is set
	// once the saga has turned back.
	Outcome
	// Steps are all those of its definition, with the steps of an All after the step that
	// has it. Current is the one that it is at.
	Steps   []string `json:"steps"`
	Current string   `json:"current,omitempty"`
	// Parallel has the steps of Current's All, if it has one.
	Parallel []StepInfo `json:"parallel,omitempty"`
	// Signals are the names of the signals that the saga would accept now, sorted.
	Signals []string `json:"signals,omitempty"`
	// Problem is why it is stuck or waiting, or why the last attempt failed.
	Problem string `json:"problem,omitempty"`
	// CanAbort says whether [Store.Abort] would turn it back.
	CanAbort bool `json:"can_abort"`
	// Requested says that an abort or a resume has yet to be acted on by an orchestrator.
	Requested bool `json:"requested,omitempty"`
	// Ignored counts late and repeated replies, and deadlines that a reply had beaten.
	Ignored int `json:"ignored"`

	StartedAt time.Time `json:"started_at"`
	// Since is when the Status last changed.
	Since time.Time `json:"since"`
	// Deadline is when it stops waiting or tries again, if it is to.
	Deadline time.Time `json:"deadline,omitzero"`

	// History is oldest first, with at most 500 entries: the first 100 and the latest.
	// [Store.List] leaves out History and Data.
	History []Entry         `json:"history,omitempty"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (r *record) info() Info {
	i := Info{
		Name: r.name, Version: r.version, Outcome: r.outcome(), Steps: r.stepNames(), Current: r.Step,
		Problem: cmp.Or(r.Missing, r.Problem), CanAbort: !r.Back && !r.NoReturn, Requested: r.Abort != "" || r.Resume,
		Ignored: r.Ignored, StartedAt: r.StartedAt, Since: r.statusAt, History: r.History, Data: r.Data,
	}
	i.Status = r.status()
	if r.Deadline > 0 {
		i.Deadline = r.deadlineAt()
	}
	for _, b := range r.Branches {
		i.Parallel = append(i.Parallel, r.view(b).stepInfo())
	}
	for name, taken := range r.Takes {
		isNew := func(s storedSignal) bool { return s.Name == name }
		if taken && !slices.ContainsFunc(r.Signals[r.SignalsSeen:], isNew) {
			i.Signals = append(i.Signals, name)
		}
	}
	slices.Sort(i.Signals)
	return i
}

// StepInfo is where one of several parallel steps stands.
type StepInfo struct {
	Name string `json:"name"`
	// State is running, sleeping, done, skipped, undoing, canceling, turned back or stuck.
	State string `json:"state"`
	// Problem and Deadline are as in [Info].
	Problem  string    `json:"problem,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
}

var stepStates = map[phase]string{sleeping: "sleeping", joined: "done", undoing: "undoing", canceling: "canceling", cleared: "turned back"}

func (s *state) stepInfo() StepInfo {
	i := StepInfo{Name: s.Step, State: cmp.Or(stepStates[s.Phase], "running"), Problem: s.Problem}
	if slices.Contains(s.Skipped, s.Step) {
		i.State = "skipped"
	}
	if s.Stuck {
		i.State = "stuck"
	}
	if s.Deadline > 0 {
		i.Deadline = s.deadlineAt()
	}
	return i
}
