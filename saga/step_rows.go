package saga

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pg"
)

// stepRow is a row of saga_steps.
type stepRow struct {
	key     uuid.UUID
	expires time.Time
	// found is the step as it was before this transaction, and stored as the table has it now.
	found, stored stepRecord
	stepRecord
}

// stepRows are sorted by key, which is the order of their locks.
type stepRows []stepRow

func (rows stepRows) find(key uuid.UUID) *stepRow {
	i, _ := slices.BinarySearchFunc(rows, key, func(row stepRow, key uuid.UUID) int { return bytes.Compare(row.key[:], key[:]) })
	return &rows[i]
}

// newStepRows returns a row for each step, in the state that its command leaves on
// success. Inserting it so spares a second write, unless the command fails or has a
// result. Of several commands for one step, the latest to expire counts.
func newStepRows(commands []*command) stepRows {
	rows := make(stepRows, len(commands))
	for i, c := range commands {
		rows[i] = stepRow{key: c.key, expires: c.expires, found: stepRecord{state: stepOpen}, stored: stepRecord{state: stateOnSuccess[c.kind]}}
	}
	slices.SortFunc(rows, func(a, b stepRow) int {
		if a.key == b.key {
			return b.expires.Compare(a.expires)
		}
		return bytes.Compare(a.key[:], b.key[:])
	})
	return slices.CompactFunc(rows, func(a, b stepRow) bool { return a.key == b.key })
}

// errLeased can only happen beside instances that have no Batch.
var errLeased = inbox.Snooze(time.Second, errors.New("saga: another command of the step is running"))

// lockSteps returns the commands' rows, and the database's time. A row that another
// transaction is writing is waited for, so an undo never runs beside its action.
func (s *session) lockSteps(ctx context.Context, commands []*command) (steps stepRows, now time.Time, err error) {
	steps = newStepRows(commands)
	keys, states, times := make([]string, len(steps)), make([]string, len(steps)), make([]*time.Time, len(steps))
	for i := range steps {
		keys[i], states[i], times[i] = steps[i].key.String(), string(steps[i].stored.state), &steps[i].expires
	}
	locked := 0
	s.queue(statement(s.schema, `INSERT INTO {schema}.saga_steps AS s (key, state, expires_at)
		SELECT key::uuid, state, at FROM unnest($1::text[], $2::text[], $3::timestamptz[]) c(key, state, at)
		ON CONFLICT (key) DO UPDATE SET visits = greatest(s.visits, 1) + 1, expires_at = greatest(s.expires_at, excluded.expires_at),
			holder = NULL, held_until = NULL
		WHERE s.holder IS NULL OR s.held_until < clock_timestamp()
		RETURNING key::text, visits, state, result, coalesce(rejected, ''), clock_timestamp()`, keys, states, times).Each(func(row pg.Row) error {
		var key uuid.UUID
		var visits int
		var stored stepRecord
		if err := row.Scan(&key, &visits, (*string)(&stored.state), &stored.result, &stored.rejected, &now); err != nil {
			return err
		}
		locked++
		if visits > 1 {
			step := steps.find(key)
			step.found, step.stored = stored, stored
		}
		return nil
	}))
	s.beginUserWork(0)
	err = s.flush(ctx)
	if err == nil && locked < len(steps) {
		err = errLeased
	}
	return steps, now, err
}

func (s *session) saveSteps(steps stepRows) {
	var keys, states, rejected []string
	var results [][]byte
	for _, row := range steps {
		if row.state != row.stored.state || row.rejected != row.stored.rejected || !bytes.Equal(row.result, row.stored.result) {
			keys, states = append(keys, row.key.String()), append(states, string(row.state))
			results, rejected = append(results, row.result), append(rejected, row.rejected)
		}
	}
	if len(keys) > 0 {
		// Every row is there. Unlike an UPDATE, this has no plan that could scan the table.
		s.queue(statement(s.schema, `INSERT INTO {schema}.saga_steps (key, state, result, rejected, expires_at)
			SELECT key::uuid, state, result, nullif(rejected, ''), 'infinity'
			FROM unnest($1::text[], $2::text[], $3::bytea[], $4::text[]) c(key, state, result, rejected)
			ON CONFLICT (key) DO UPDATE SET state = excluded.state, result = excluded.result, rejected = excluded.rejected`,
			keys, states, results, rejected))
	}
}
