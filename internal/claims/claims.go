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
	DB       pg.DB
	Schema   pg.Schema
	Consumer string
	Log      *slog.Logger

	retention           time.Duration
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
		retention: retention,
		claimOne:  schema.SQL(claim(`(VALUES ($4::text, $5::timestamptz))`)),
		claimMany: schema.SQL(claim(`unnest($4::text[], $5::timestamptz[])`)),
	}
	l.pruner = pg.NewJanitor(l.Log, "prune processed_events", l.prune)
	return l, nil
}

// Verdict is what came of a claim.
type Verdict int

const (
	// Duplicate: the event has had its effect.
	Duplicate Verdict = iota
	// Fresh: the claim is made, and stands if the transaction commits.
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
}

// NewEvent returns the claim to make for an id. A time that is zero or not after
// 1970, as on a Kafka record without a timestamp, is not known.
func NewEvent(id string, at time.Time) Event {
	if at.Unix() <= 0 {
		return Event{ID: pg.Name(id)}
	}
	return Event{ID: pg.Name(id), Time: &at}
}

// Claim returns the statement that claims events, whose ids differ, for a
// handler. It waits for any transaction that is claiming one of them.
func (l *Ledger) Claim(handler string, events []*Event) *pg.Statement {
	l.pruner.Nudge()
	s := &pg.Statement{SQL: l.claimOne, Args: []any{l.Consumer, handler, l.retention, events[0].ID, events[0].Time}}
	if len(events) > 1 {
		ids, times := make([]string, len(events)), make([]*time.Time, len(events))
		for i, e := range events {
			ids[i], times[i] = e.ID, e.Time
		}
		s.SQL, s.Args[3], s.Args[4] = l.claimMany, ids, times
	}
	for _, e := range events {
		e.Verdict = Duplicate
	}
	var (
		id     string
		tooOld bool
		next   int
	)
	return s.Each(func(row pg.Row) error {
		if err := row.Scan(&id, &tooOld); err != nil {
			return err
		}
		// Rows come in the order given, so this search is one step as a rule.
		for range events {
			e := events[next%len(events)]
			if next++; e.ID == id {
				if e.Verdict = Fresh; tooOld {
					e.Verdict = TooOld
				}
				return nil
			}
		}
		return fmt.Errorf("claimed %q, which was not asked for; is the database's encoding UTF8?", id)
	})
}

func claim(events string) string {
	return Insert(`(SELECT $1::text, $2::text, * FROM `+events+` e)`, "$3") + `
		RETURNING event_id, CASE WHEN event_time < clock_timestamp() - interval '30 minutes'
			THEN {schema}.maybe_pruned(consumer, handler, event_id, event_time) ELSE false END`
}

// Insert returns SQL that claims the rows of a relation whose columns are consumer,
// handler, event id and event time, given the parameter that holds the retention.
func Insert(relation, retention string) string {
	return `INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, expires_at)
		SELECT *, CASE WHEN at IS NOT NULL THEN greatest(at, now()) + ` + retention + `::interval END
		FROM ` + relation + ` claim(consumer, handler, id, at) ON CONFLICT DO NOTHING`
}
