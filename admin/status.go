package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Status is where a schema stands. A count that is capped is at least that many.
type Status struct {
	Schema string `json:"schema"`
	// At is when it was read, by the database's clock, as are all its times.
	At     time.Time     `json:"at"`
	Outbox outbox.Status `json:"outbox"`
	// Consumers are the first 200, by name, of those with claims or stored messages.
	Consumers []Consumer `json:"consumers"`
	// Handlers are those of [Admin.Handlers].
	Handlers []Handler `json:"handlers"`
	// Unowned has the stored messages that have been due for 2 minutes with no handler to take them.
	Unowned []Unowned `json:"unowned,omitempty"`
	// Sagas has every status, in the order of [saga.Statuses].
	Sagas []SagaCount `json:"sagas"`
	// OldestUnwatched is since when a saga has been due with no orchestrator running. See
	// [saga.Store.Unwatched].
	OldestUnwatched time.Time `json:"oldest_unwatched_saga_at,omitzero"`
	Tables          []Table   `json:"tables"`
}

// Age returns how old a time of the status was when it was read, or 0 for the zero time.
func (s Status) Age(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(s.At.Sub(t), 0)
}

// Consumer counts a consumer's messages in the inbox. Counting stops at the consumer's share of 100,000,
// which is at least 1,000, and the count is then marked as capped.
type Consumer struct {
	Name string `json:"name"`
	// Stored counts its stored messages, dead letters included.
	Stored            int64 `json:"stored"`
	StoredCapped      bool  `json:"stored_capped"`
	DeadLetters       int64 `json:"dead_letters"`
	DeadLettersCapped bool  `json:"dead_letters_capped"`
	// OldestHeld is when its oldest stored message was stored. Its key has been held since.
	OldestHeld time.Time `json:"oldest_held_at,omitzero"`
}

// Unowned names a handler that has stored messages but is not on record, as after it was renamed or
// removed.
type Unowned struct {
	Consumer string    `json:"consumer"`
	Handler  string    `json:"handler"`
	Topic    string    `json:"topic"`
	DueAt    time.Time `json:"due_at"`
}

// SagaCount is the number of sagas that have a status, capped at 10,000.
type SagaCount struct {
	Status saga.Status `json:"status"`
	Count  int64       `json:"count"`
	Capped bool        `json:"capped"`
}

// Table is the size of one of Millrace's tables.
type Table struct {
	Name string `json:"name"`
	// Bytes includes its indexes.
	Bytes int64 `json:"bytes"`
	// Rows is PostgreSQL's estimate.
	Rows int64 `json:"estimated_rows"`
}

const (
	maxConsumers = 200
	sagasUpTo    = 10_000
)

var tables = []string{
	"outbox", "outbox_parked", "outbox_delayed", "processed_events", "inbox", "inbox_lanes", "sagas", "saga_steps", "http_keys",
}

// Status reads a bounded number of rows, so it is cheap enough for every scrape.
// It needs no relay or consumer to be running.
func (a *Admin) Status(ctx context.Context) (Status, error) {
	events, err := a.Outbox.Status(ctx)
	if err != nil {
		return Status{}, err
	}
	s := Status{Schema: string(a.schema), At: events.At, Outbox: events, Consumers: []Consumer{}}

	consumers := map[string]Consumer{}
	b := a.schema.Snapshot()
	store.Consumers(b, maxConsumers, func(name string) { consumers[name] = Consumer{Name: name} })
	store.Backlogs(b, maxConsumers, func(l store.Backlog) {
		consumers[l.Consumer] = Consumer{l.Consumer, l.Live + l.Dead, l.LiveCapped || l.DeadCapped, l.Dead, l.DeadCapped, l.Oldest}
	})
	var overviews []*store.Overview
	store.Overviews(b, nil, &overviews)
	store.UnownedQueues(b, func(u store.Unowned) {
		if s.Age(u.DueAt) >= troubleAfter {
			s.Unowned = append(s.Unowned, Unowned(u))
		}
	})
	// Neither of PostgreSQL's estimates is enough alone: n_live_tup restarts from zero after a crash, and reltuples lags.
	b.Queue(`SELECT name, pg_total_relation_size(c.oid), coalesce(nullif(pg_stat_get_live_tuples(c.oid), 0), greatest(c.reltuples, 0)::bigint)
		FROM unnest($1::text[]) WITH ORDINALITY t(name, n) JOIN pg_class c ON c.oid = to_regclass('{schema}.' || name) ORDER BY n`, tables,
	).Each(func(row pg.Row) error {
		var t Table
		err := row.Scan(&t.Name, &t.Bytes, &t.Rows)
		s.Tables = append(s.Tables, t)
		return err
	})
	if err := b.Commit(ctx, a.db); err != nil {
		return Status{}, fmt.Errorf("admin: read the status: %w", err)
	}
	s.Handlers = newHandlers(overviews, s.At)
	for _, name := range slices.Sorted(maps.Keys(consumers))[:min(len(consumers), maxConsumers)] {
		s.Consumers = append(s.Consumers, consumers[name])
	}

	counts, err := a.Sagas.Count(ctx, saga.Filter{}, sagasUpTo+1)
	if err != nil {
		return Status{}, err
	}
	for _, status := range saga.Statuses() {
		s.Sagas = append(s.Sagas, SagaCount{status, min(counts[status], sagasUpTo), counts[status] > sagasUpTo})
	}
	if s.OldestUnwatched, err = a.Sagas.Unwatched(ctx); err != nil {
		return Status{}, err
	}
	return s, nil
}
