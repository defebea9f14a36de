package saga

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// meeting is a participant's memory of one step of one saga.
type meeting struct {
	state  stepState
	result []byte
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
// A rejection is not remembered. Before the pivot an action is sent only once, and
// past it the action must be able to succeed when it is sent again.
func (m *meeting) meet(c *command, now time.Time, run func(PastAction) ([]byte, error)) (answer, error) {
	switch {
	case c.kind == undoing && m.state == stepUndone:
		return answer{Verdict: accepted}, nil
	case c.kind != undoing && m.state == stepDone:
		return answer{Verdict: accepted, Result: m.result}, nil
	case c.kind != undoing && m.state != stepOpen:
		return answer{Verdict: refused, Reason: fmt.Sprintf("the step has been %s", m.state)}, nil
	case m.state == stepOpen && now.After(c.expires):
		return answer{Verdict: expired, Reason: fmt.Sprintf("%s expired at %s, by the participant's clock", c.name, c.expires.UTC().Format(time.RFC3339))}, nil
	case c.kind == canceling:
		m.state = stepCanceled
		return answer{Verdict: refused, Reason: "the step has been canceled"}, nil
	}
	// The row may have been pruned while the saga waited at a later step.
	result, err := run(PastAction{Committed: m.state == stepDone || c.committed, IdempotencyKey: c.key.String()})
	if reason, ok := rejected(err); ok {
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

type stepRow struct {
	meeting
	// stored is the state in the table, and hasResult whether the result is there too.
	stored    stepState
	hasResult bool
	expires   time.Time
}

// lockSteps returns the commands' rows, and the database's time. A new row is written
// as its command hopes to leave it, which as a rule spares a second write. A row that
// another transaction is writing is waited for, so an undo never runs beside its action.
func (s *session) lockSteps(ctx context.Context, commands []*command) (steps map[uuid.UUID]*stepRow, now time.Time, err error) {
	steps = make(map[uuid.UUID]*stepRow, len(commands))
	for _, c := range commands {
		if row := steps[c.key]; row == nil {
			steps[c.key] = &stepRow{stored: hoped[c.kind], expires: c.expires}
		} else if c.expires.After(row.expires) {
			row.expires = c.expires
		}
	}
	var keys, states []string
	var times []*time.Time
	// In order, to prevent deadlocks.
	for _, key := range slices.SortedFunc(maps.Keys(steps), func(a, b uuid.UUID) int { return slices.Compare(a[:], b[:]) }) {
		keys, states, times = append(keys, key.String()), append(states, string(steps[key].stored)), append(times, &steps[key].expires)
	}
	s.queue(`INSERT INTO {schema}.saga_steps AS s (key, state, expires_at)
		SELECT key::uuid, state, at FROM unnest($1::text[], $2::text[], $3::timestamptz[]) c(key, state, at)
		ON CONFLICT (key) DO UPDATE SET visits = s.visits + 1, expires_at = greatest(s.expires_at, excluded.expires_at)
		RETURNING key, visits, state, result, clock_timestamp()`, keys, states, times).Query(func(rows pgx.Rows) error {
		var key [16]byte
		var visits int
		var state string
		var result []byte
		_, err := pgx.ForEachRow(rows, []any{&key, &visits, &state, &result, &now}, func() error {
			row := steps[key]
			if row.state = stepOpen; visits > 1 {
				row.meeting, row.stored, row.hasResult = meeting{stepState(state), result}, stepState(state), result != nil
			}
			return nil
		})
		return err
	})
	s.arm()
	err = s.flush(ctx)
	return steps, now, err
}

func (s *session) saveSteps(steps map[uuid.UUID]*stepRow) {
	var keys, states []string
	var results [][]byte
	for key, row := range steps {
		if row.state != row.stored || row.result != nil && !row.hasResult {
			keys, states, results = append(keys, key.String()), append(states, string(row.state)), append(results, row.result)
		}
	}
	if len(keys) > 0 {
		// Every row is there. Unlike an UPDATE, this has no plan that could scan the table.
		s.queue(`INSERT INTO {schema}.saga_steps (key, state, result, expires_at)
			SELECT key::uuid, state, result, 'infinity' FROM unnest($1::text[], $2::text[], $3::bytea[]) c(key, state, result)
			ON CONFLICT (key) DO UPDATE SET state = excluded.state, result = excluded.result`, keys, states, results)
	}
}
