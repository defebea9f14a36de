package saga

import (
	"crypto/sha256"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
)

// phase is what a saga is doing about its current step. Those that send a command
// are also its kind on the wire.
type phase string

const (
	checking  phase = "if" // the step's condition is still to be asked
	doing     phase = "do"
	sleeping  phase = "sleep"
	keeping   phase = "keep" // the command is done, and its result is still to be kept
	canceling phase = "cancel"
	undoing   phase = "undo"
	ending    phase = "end"

	// A step that has All is forked. Each step of that ends up joined if it is done or
	// skipped, and cleared if the saga has turned and nothing of it is left to take back.
	forked  phase = "all"
	joined  phase = "joined"
	cleared phase = "cleared"
)

// state is all that is stored of a saga. Its times count from the saga's start, by
// the database's clock.
type state struct {
	ID        string    `json:"-"`
	Data      []byte    `json:"-"`
	StartedAt time.Time `json:"-"`
	// Signals are those that the saga has been sent, oldest first.
	Signals   []storedSignal `json:"-"`
	extension `json:"-"`
	// Run tells this saga from a pruned one that had the same id.
	Run uuid.UUID `json:"run"`
	// Born is the start in Unix seconds, by any clock. Only expiry uses it.
	Born  int64    `json:"born"`
	Steps []string `json:"steps"`
	// Routes has an entry for each of the Steps. It is empty if the saga was last saved
	// by a release that did not store them.
	Routes      []stepRoute `json:"routes,omitempty"`
	ReplyTo     string      `json:"reply_to"`
	Correlation string      `json:"correlation,omitempty"`
	// Trace is the span of the start, which a deadline or a repair goes on from.
	Trace telemetry.Origin `json:"trace,omitzero"`

	progress
	// Horizon is the latest deadline that any command has had.
	Horizon time.Duration `json:"horizon,omitempty"`
	// NoReturn: the pivot, or the last step, is done.
	NoReturn bool `json:"no_return,omitempty"`
	Back     bool `json:"back,omitempty"`
	Finished bool `json:"finished,omitempty"`
	// Turn is why the saga has turned back, or will unless its cancellation comes too late.
	Turn Entry `json:"turn,omitzero"`

	// Abort and Resume are asked for by a Store, which has no definition. Held are
	// replies that came to an orchestrator without it, and Missing says so.
	Abort   string  `json:"abort,omitempty"`
	Resume  bool    `json:"resume,omitempty"`
	Held    []reply `json:"held,omitempty"`
	Missing string  `json:"missing,omitempty"`

	Ignored int     `json:"ignored,omitempty"`
	History []Entry `json:"history"`
}

// extension is the state of parallel steps, signals and conditions. It has a column of its
// own, because a release that does not know its fields would drop them when it holds,
// aborts or resumes a saga. The SQL function signal reads Takes and SignalsSeen.
type extension struct {
	Branches []progress `json:"branches,omitempty"`
	Skipped  []string   `json:"skipped,omitempty"`
	// Takes has every signal of the definition, and whether the saga would take it now.
	Takes map[string]bool `json:"takes,omitempty"`
	// SignalsSeen counts the Signals that the saga has taken note of.
	SignalsSeen int `json:"signals_seen,omitempty"`
}

// progress starts afresh with each phase of each step.
type progress struct {
	Step  string `json:"step,omitempty"`
	Phase phase  `json:"phase"`
	// Ready: there is work to do now. Otherwise Deadline, unless it is zero, is when
	// a reply or a signal is overdue (if Awaiting), a timer ends, or failed work is tried again.
	Ready    bool          `json:"ready,omitempty"`
	Awaiting bool          `json:"awaiting,omitempty"`
	Deadline time.Duration `json:"deadline,omitempty"`
	// Attempt counts the commands sent. Sends and Failures count from the last resume.
	Attempt  int `json:"attempt,omitempty"`
	Sends    int `json:"sends,omitempty"`
	Failures int `json:"failures,omitempty"`
	// OmitDeadline means that the participant's clock is ahead, so the action is sent
	// again without its deadline.
	OmitDeadline bool `json:"omit_deadline,omitempty"`
	// Committed: the step that is being undone is known to have been done.
	Committed bool   `json:"committed,omitempty"`
	Result    []byte `json:"result,omitempty"`
	Problem   string `json:"problem,omitempty"`
	Stuck     bool   `json:"stuck,omitempty"`
	// Reported is the last error of the participant's handler. It is also the Problem,
	// until there is another.
	Reported string `json:"reported,omitempty"`
	// CanceledFor is the timeout for which a parallel step is being canceled.
	CanceledFor Entry `json:"canceled_for,omitzero"`
}

func (s *state) status() Status {
	switch {
	case s.Finished:
		return s.outcome().Status
	case s.Missing != "":
		return Waiting
	case s.Stuck:
		return Stuck
	case s.Back:
		return Compensating
	default:
		return Running
	}
}

func (s *state) outcome() Outcome {
	if !s.Back {
		return Outcome{ID: s.ID, Status: Completed}
	}
	return Outcome{ID: s.ID, Status: Compensated, Step: s.Turn.Step, Cause: s.Turn.Kind, Reason: s.Turn.Detail}
}

// hasPendingWork reports whether the saga has something to do that waits for no deadline.
func (s *state) hasPendingWork() bool {
	return s.Ready || s.Abort != "" || s.Resume || len(s.Held) > 0 || s.SignalsSeen < len(s.Signals)
}

// stepNames returns the Steps without their mark.
func (s *state) stepNames() []string {
	return slices.DeleteFunc(slices.Clone(s.Steps), func(name string) bool { return name == extendedMark })
}

func (s *state) deadlineAt() time.Time { return s.StartedAt.Add(s.Deadline) }

// key names a step of this saga, however often its command is sent. It keeps the
// run's time, so that a participant's index grows at one end.
func (s *state) key(step string) uuid.UUID {
	key, sum := s.Run, sha256.Sum256(append(s.Run[:len(s.Run):len(s.Run)], step...))
	copy(key[9:], sum[:])
	return key
}

// token names the command that the current step last sent.
func (s *state) token() token { return token{s.Phase, s.Attempt, s.key(s.Step), s.Step} }

// A history that outgrows maxEntries keeps its beginning and its end.
const (
	maxEntries   = 500
	firstEntries = 100
	maxDetail    = 1000
)

func (s *state) note(now time.Duration, kind EntryKind, detail string) Entry {
	e := Entry{After: now, Kind: kind, Step: s.Step, Detail: clipDetail(detail)}
	if len(s.History) >= maxEntries {
		s.History = slices.Concat(s.History[:firstEntries], s.History[firstEntries+1:])
	}
	s.History = append(slices.Clip(s.History), e) // an earlier state may share the array
	return e
}

// clipDetail makes a text short enough for a history, and fit to store.
func clipDetail(text string) string {
	if len(text) > maxDetail {
		text = text[:maxDetail] + "..."
	}
	return pg.Text(text)
}
