package saga

import (
	"context"
	"database/sql"
	"time"

	"github.com/jackc/pgx/v5"
)

// Definition is a saga whose data, a D, is stored as JSON.
type Definition[D any] struct {
	// Name is stored with each saga. Ids are unique within it.
	Name string
	// Version is 1 or more. Raise it to change the steps in more than their timeouts,
	// attempts and functions, or to rename a field of the data or change its type. Give
	// the orchestrator the old definition too until its sagas have finished.
	Version int
	Steps   []Step[D]
	// OnEnd, if set, runs in the transaction that finishes the saga. If it fails it
	// is tried again like a [Local] step, and the saga is unfinished until then.
	OnEnd func(ctx context.Context, tx pgx.Tx, data D, outcome Outcome) error
	// OnEndSQL is OnEnd for an orchestrator from [NewOrchestratorSQL].
	OnEndSQL func(ctx context.Context, tx *sql.Tx, data D, outcome Outcome) error
}

// Step is an action and what takes it back.
type Step[D any] struct {
	// Name is stored, and is unique in its definition.
	Name string
	// If, if set, is asked when the saga comes to the step. A step for which it says
	// false is skipped, and so is never undone.
	If func(D) bool
	Do Action[D]
	// All, in place of Do and Undo, has steps that run side by side. The saga goes on when
	// all are done. If one is rejected or times out, the others are undone side by side,
	// and then the earlier steps. They take the timeouts and Attempts of this step unless
	// they have their own, and cannot have All or be the Pivot.
	All []Step[D]
	// Undo runs if a later step fails, and if this one times out or is aborted on
	// its way. A command and its undo must go to the same participant.
	//
	// A command without an Undo is canceled in those last two cases: the participant
	// either refuses it from then on, or reports that it had been done. That takes
	// back nothing outside its database, so a step that calls a provider needs an Undo.
	Undo Action[D]
	// Timeout is how long the step's command may go unanswered, by the database's
	// clock; a minute if zero, and at least 10 ms. A participant does not start an
	// action that it could not answer by then. It also limits each SQL statement of a
	// local action. For [Await] it is how long the signal may take, and has no default.
	Timeout time.Duration
	// UndoTimeout is the same for its undo or its cancellation; Timeout if zero.
	UndoTimeout time.Duration
	// Attempts is how often an undo, a cancellation, or a command past the pivot is
	// sent, a timeout apart, before the saga is stuck; 5 if zero.
	Attempts int
	// Pivot marks the point of no return. Once this step is done or skipped, nothing is undone:
	// later steps are tried until they succeed or the saga is stuck.
	Pivot bool
}

// Outcome is how a saga ends.
type Outcome struct {
	// ID is the saga's.
	ID string `json:"id"`
	// Status is [Completed] or [Compensated].
	Status Status `json:"status"`
	// For a saga that is compensated, Step is where it turned back, Cause is
	// [Rejected], [TimedOut] or [Aborted], and Reason says why in words.
	Step   string    `json:"step,omitempty"`
	Cause  EntryKind `json:"cause,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// AnyDefinition is a [Definition], whatever its data.
type AnyDefinition interface{ plan() (*plan, error) }

// Validate reports what [NewOrchestrator] would refuse in d.
func (d Definition[D]) Validate() error {
	_, err := d.plan()
	return err
}
