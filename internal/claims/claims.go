// Package claims owns processed_events: the record that an event has had its effect.
package claims

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

const (
	// DefaultRetention is twice as long as Kafka keeps a record by default.
	DefaultRetention = 14 * 24 * time.Hour
	// No claim is pruned sooner, so younger events skip the check for a pruned one.
	minRetention     = time.Hour
	maxConsumerBytes = 200
)

// Ledger is the claims of one consumer.
type Ledger struct {
	DB        pg.DB
	Schema    pg.Schema
	Consumer  string
	Retention time.Duration
	Log       *slog.Logger

	claimOne, claimMany string
	pruner              *pg.Janitor
}

// New checks the settings that all of a consumer's configs have in common.
func New(db pg.DB, schemaName, consumer string, retention time.Duration, log *slog.Logger) (*Ledger, error) {
	schema, err := pg.ParseSchema(schemaName)
	consumer, retention = strings.TrimSpace(consumer), cmp.Or(retention, DefaultRetention)
	switch {
	case err != nil:
		return nil, err
	case consumer == "":
		return nil, errors.New("set Consumer to a name that will not change, such as the service's")
	case len(consumer) > maxConsumerBytes || !pg.IsText(consumer):
		return nil, fmt.Errorf("the Consumer name must be text of at most %d bytes", maxConsumerBytes)
	case retention < minRetention:
		return nil, fmt.Errorf("a Retention of %v is below the least allowed, %v", retention, minRetention)
	}
	l := &Ledger{
		DB: db, Schema: schema, Consumer: consumer, Log: cmp.Or(log, slog.Default()).With("consumer", consumer),
		Retention: retention,
		claimOne:  schema.SQL(claimOne),
		claimMany: schema.SQL(claimMany),
	}
	l.pruner = pg.NewJanitor(l.Log, "prune processed_events", l.Prune)
	return l, nil
}

// Verdict is what came of a claim.
type Verdict int

const (
	// Duplicate means that the event has had its effect.
	Duplicate Verdict = iota
	// Fresh means that the claim is made, and stands if the transaction commits.
	Fresh
	// TooOld is like Fresh, but an earlier claim may have been pruned.
	TooOld
)

// ErrTooOld explains [TooOld].
var ErrTooOld = errors.New("the event is no newer than claims that have been pruned, so it may have been handled before")

// Event is one to be claimed.
type Event struct {
	// ID has been through pg.Name.
	ID string
	// Time is nil if it is not known.
	Time *time.Time
	// Verdict is set when the statement has run.
	Verdict Verdict
	// Lane, if set, asks whether the inbox has messages in it. Held is the answer,
	// unless the event is a duplicate.
	Lane []byte
	Held bool
}

// NewEvent returns the claim to make for an id. A time that is zero or not after
// 1970, as on a Kafka record without a timestamp, is not known.
func NewEvent(id string, at time.Time) Event {
	if at.Unix() <= 0 {
		return Event{ID: pg.Name(id)}
	}
	// Drivers differ over nanoseconds, and lib/pq sends zones that PostgreSQL refuses.
	return Event{ID: pg.Name(id), Time: new(at.UTC().Truncate(time.Microsecond))}
}

// Claim returns the statement that claims events, whose ids differ, for a
// handler. It waits for any transaction that is claiming one of them.
func (l *Ledger) Claim(handler string, events []*Event) *pg.Statement {
	l.pruner.Nudge()
	if len(events) == 1 {
		e := events[0]
		args := []any{l.Consumer, handler, l.Retention, e.ID, e.Time, e.Lane}
		s := &pg.Statement{SQL: l.claimOne, Args: append(args, false)}
		return s.Hurried(append(args, true)...).Each(func(row pg.Row) error {
			var answer int32
			err := row.Scan(&answer)
			e.Verdict, e.Held = Verdict(max(answer, -answer)), answer < 0
			return err
		})
	}
	ids, times, lanes := make([]string, len(events)), make([]*time.Time, len(events)), make([][]byte, len(events))
	for i, e := range events {
		ids[i], times[i], lanes[i] = e.ID, e.Time, e.Lane
		e.Verdict, e.Held = Fresh, false
	}
	s := &pg.Statement{SQL: l.claimMany, Args: []any{l.Consumer, handler, l.Retention, ids, times, lanes}}
	var n, verdict int
	var held bool
	return s.Each(func(row pg.Row) error {
		if err := row.Scan(&n, &verdict, &held); err != nil {
			return err
		}
		events[n-1].Verdict, events[n-1].Held = Verdict(verdict), held
		return nil
	})
}

// The inbox's functions answer for its table. They ride with the claim so that the
// happy path pays no round trip for them, on any driver.
var (
	claimOne = `SELECT {schema}.claim($1::text, $2::text, $3::interval, $4::text, $5::timestamptz, $6::bytea, $7::boolean)`

	// claimMany returns only the events that are not simply fresh. Both subqueries
	// are hashed, and the first is skipped if every claim was made.
	claimMany = `WITH claimed AS (` + Insert(`(SELECT $1::text, $2::text, * FROM unnest($4::text[], $5::timestamptz[]))`, "$3") +
		` RETURNING event_id, {schema}.claim_verdict(consumer, handler, event_id, event_time) AS verdict)
		SELECT * FROM (
			SELECT n, CASE WHEN (SELECT count(*) < cardinality($4::text[]) FROM claimed) AND id NOT IN (SELECT event_id FROM claimed) THEN 0
					WHEN id IN (SELECT event_id FROM claimed WHERE verdict = 2) THEN 2 ELSE 1 END AS verdict,
				coalesce(lane IN (SELECT {schema}.inbox_held($6::bytea[])), false) AS held
			FROM unnest($4::text[], $6::bytea[]) WITH ORDINALITY e(id, lane, n) OFFSET 0
		) e WHERE verdict <> 1 OR held`
)

// Insert returns SQL that claims the rows of a relation whose columns are consumer,
// handler, event id and event time, given an expression for the retention.
func Insert(relation, retention string) string {
	return `INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, expires_at)
		SELECT *, {schema}.claim_expiry(at, ` + retention + `::interval)
		FROM ` + relation + ` claim(consumer, handler, id, at) WHERE ` + pg.Durable + ` ON CONFLICT DO NOTHING`
}
