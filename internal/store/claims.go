package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pg"
)

// ErrTooOld is why an event that has no claim may have had one.
var ErrTooOld = errors.New("the event is no newer than claims that have been pruned, so it may have been handled before")

// ErrIDTaken is why a message that is not a repeat cannot be claimed under its id.
var ErrIDTaken = errors.New("an earlier message had this event id and another key or payload; " +
	"retry this one if it is another event, discard it if it is a repeat, and have the producer give each event its own id")

const insertClaims = `INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, fingerprint, position, expires_at) `

// expiry returns when a claim may be pruned, given the columns at and position. A claim
// with neither never may, since its repeat could not be told from a new event.
func expiry(at, position, retention string) string {
	return `CASE WHEN ` + at + ` IS NOT NULL OR ` + position + ` <> '' THEN greatest(` + at + `, now()) + ` + retention + ` END`
}

var (
	// claimConditions are always true. A subquery has them tested once for many rows, but
	// for one row it would cost more to set up than they do to test.
	claimConditions = pg.Durable + ` AND ` + pg.Marked("$4")

	claimOneSQL = insertClaims + `SELECT $1, $2, $5, $6, $7, $8, greatest($6::timestamptz, now()) + $3::interval WHERE ` + claimConditions

	claimManySQL = insertClaims + `SELECT $1, $2, id, at, fingerprint, nullif(place, ''), ` + expiry("at", "place", "$3::interval") + `
		FROM unnest($5::text[], $6::timestamptz[], $7::bigint[], $8::text[]) e(id, at, fingerprint, place)
		WHERE (SELECT ` + claimConditions + `)`
)

// Claim returns the statement that claims events which [Queue.LookUp] found to be new. It
// waits for any transaction that is claiming one of them, and fails if that one commits.
// The mark is that of pg.Setup.
func (q Queue) Claim(events []*Event, mark int64) *pg.Statement {
	q.Pruner.Nudge()
	one, many := q.claimSQL()
	if len(events) == 1 {
		return &pg.Statement{SQL: one, Args: q.claimOneArgs(events[0], mark)}
	}
	ids, times, fingerprints, positions := columns(events)
	return &pg.Statement{SQL: many, Args: []any{q.Name, q.Handler, q.Retention, mark, ids, times, fingerprints, positions}}
}

// claimOneArgs does the work of [expiry] by leaving the retention NULL. PostgreSQL sets each
// expression up anew for every claim, which costs more than evaluating it.
func (q Queue) claimOneArgs(e *Event, mark int64) []any {
	var at, position, retention any
	if e.Time != nil {
		at, retention = *e.Time, q.Retention
	}
	if e.Position != nil {
		position, retention = e.Position.text(), q.Retention
	}
	return []any{q.Name, q.Handler, retention, mark, e.ID, at, int64(e.Fingerprint), position}
}

func columns(events []*Event) (ids []string, times []*time.Time, fingerprints []int64, positions []string) {
	n := len(events)
	ids, times, fingerprints, positions = make([]string, n), make([]*time.Time, n), make([]int64, n), make([]string, n)
	for i, e := range events {
		ids[i], times[i], fingerprints[i], positions[i] = e.ID, e.Time, int64(e.Fingerprint), e.Position.text()
	}
	return ids, times, fingerprints, positions
}

// Raced marks the error of a claim, or of [Queue.Add], as a pg.Conflict if someone else has
// claimed or stored one of the events since they were looked up.
func Raced(err error) error {
	if pg.State(err) == pgerrcode.UniqueViolation {
		return fmt.Errorf("%w: %w", pg.ErrRaced, err)
	}
	return err
}

// ClaimIn looks up and claims an event in a transaction of the user's, which a repeat must
// not abort. It reports whether the event is new.
func (c *Consumer) ClaimIn(ctx context.Context, tx pgx.Tx, id string, at time.Time) (bool, error) {
	const isNew, tooOld = 1, 2
	c.Pruner.Nudge()
	var answer int
	claim := &pg.Statement{
		SQL:  c.Schema.SQL(`SELECT {schema}.claim($1::text, '', $2::interval, $3::text, $4::timestamptz, NULL, false)`),
		Args: []any{c.Name, c.Retention, pg.Name(id), claimTime(at)},
	}
	if err := claim.Scan(&answer).Run(ctx, tx); err != nil {
		return false, pg.Explain(err)
	}
	if answer == tooOld {
		return false, ErrTooOld
	}
	return answer == isNew, nil
}
