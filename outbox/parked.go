package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// Parked is an event that the broker refused, one behind such an event, or one whose partition is down.
type Parked struct {
	// Seq is its position in the log.
	Seq     int64  `json:"seq"`
	EventID string `json:"event_id"`
	Topic   string `json:"topic"`
	Key     string `json:"key"`
	// Attempts is zero, and Error empty, if it has only waited.
	Attempts  int       `json:"attempts"`
	Error     string    `json:"error"`
	CreatedAt time.Time `json:"created_at"`
	ParkedAt  time.Time `json:"parked_at"`
	// RetryAt is when the relay next tries it, and is zero behind another event or while its partition is down.
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Behind is the Seq of the event that holds it back, or zero if it is its key's first.
	Behind int64 `json:"behind,omitempty"`
	// Waiting counts the events behind a key's first, up to 1,000.
	Waiting int `json:"waiting"`
	// Headers and Payload are set by [Store.GetParked].
	Headers map[string]string `json:"headers,omitzero"`
	Payload []byte            `json:"payload,omitzero"`
}

// Cursor is the event's place in a list.
func (e Parked) Cursor() int64 { return e.Seq }

// ParkedFilter picks the parked events that match all of its fields that are set.
type ParkedFilter struct {
	Seq int64
	// Error matches any part of the error, in any letter case. The others must be equal.
	Topic, Key, EventID, Error string
	// Before matches those that were parked before this time.
	Before time.Time
	// All must be set to retry or discard with a filter that is otherwise empty.
	All bool
}

// Page is a part of the list of parked events. Its After is a [Parked.Seq].
type Page = millrace.Page[int64]

// ErrNotFound is wrapped by the error for a Seq that is not a parked event's.
var ErrNotFound = errors.New("no such parked event")

// where returns the filter as SQL, for seqs in (after, through].
func (f ParkedFilter) where(after, through int64) *pg.Where {
	if f.Seq != 0 {
		after, through = max(after, f.Seq-1), min(through, f.Seq)
	}
	var w pg.Where
	w.And("seq > %s AND seq <= %s", after, through)
	// The concatenations keep the planner from using any index but that of seq.
	w.AndIf(f.Topic != "", "topic || '' = %s", matchableTopic(f.Topic))
	w.AndIf(f.Key != "", "key || '' = ANY(%s::text[])", eventlog.KeyColumns(f.Key))
	w.AndIf(f.EventID != "", "id = %s", matchable(f.EventID))
	w.AndIf(f.Error != "", "strpos(lower(error), lower(%s)) > 0", pg.Text(f.Error))
	w.AndIf(!f.Before.IsZero(), "parked_at < %s", f.Before)
	return &w
}

// matchable turns what no text column can hold into text that matches nothing.
func matchable(s string) string {
	if pg.IsText(s) {
		return s
	}
	return pg.Name(s)
}

// matchableTopic leaves a blank topic as it is, to match nothing: an empty one matches all.
func matchableTopic(topic string) string { return matchable(cmp.Or(eventlog.TrimTopic(topic), topic)) }

// ListParked returns parked events in the order of the log, without headers and payloads.
func (s *Store) ListParked(ctx context.Context, filter ParkedFilter, page Page) ([]Parked, error) {
	return s.loadParked(ctx, filter, page, "NULL::bytea, NULL::bytea")
}

// GetParked returns one parked event with its headers and payload.
func (s *Store) GetParked(ctx context.Context, seq int64) (Parked, error) {
	events, err := s.loadParked(ctx, ParkedFilter{Seq: seq}, Page{Limit: 1}, "headers, payload")
	if err != nil {
		return Parked{}, err
	}
	if len(events) == 0 || events[0].Seq != seq {
		return Parked{}, fmt.Errorf("outbox: %w: %d", ErrNotFound, seq)
	}
	return events[0], nil
}

// firstOfKey is a column of the first parked event that has the topic and key of e.
func firstOfKey(column string) string {
	return `(SELECT ` + column + ` FROM {schema}.outbox_parked p WHERE p.topic = e.topic AND p.key = e.key ORDER BY p.topic, p.key, p.seq LIMIT 1)`
}

func (s *Store) loadParked(ctx context.Context, filter ParkedFilter, page Page, content string) ([]Parked, error) {
	limit, err := listing.Limit(page.Limit)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	where := filter.where(page.After, math.MaxInt64)
	limitArg := where.Arg(limit)
	var events []Parked
	b := s.schema.Snapshot()
	b.Queue(fmt.Sprintf(`SELECT seq, id, topic, coalesce(key, ''), attempts, coalesce(error, ''), created_at, parked_at, retry_at,
			coalesce(nullif(`+firstOfKey("seq")+`, seq), 0),
			CASE WHEN retry_at IS NULL THEN 0 ELSE (SELECT count(*) FROM (SELECT FROM {schema}.outbox_parked p
				WHERE p.topic = e.topic AND p.key = e.key AND p.seq > e.seq ORDER BY p.topic, p.key, p.seq LIMIT 1000) waiting) END, %s
		FROM {schema}.outbox_parked e WHERE %s ORDER BY seq LIMIT %s`, content, where.SQL(), limitArg), where.Args...,
	).Each(func(row pg.Row) error {
		var e Parked
		var retryAt *time.Time
		var packed []byte
		err := row.Scan(&e.Seq, &e.EventID, &e.Topic, &e.Key, &e.Attempts, &e.Error, &e.CreatedAt, &e.ParkedAt, &retryAt, &e.Behind, &e.Waiting, &packed, &e.Payload)
		e.RetryAt = orZero(retryAt)
		if packed != nil {
			e.Headers = headers.Unpack(packed)
		}
		events = append(events, e)
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("outbox: read parked events: %w", err)
	}
	return events, nil
}

// CountParked returns how many parked events match. It reads them all.
func (s *Store) CountParked(ctx context.Context, filter ParkedFilter) (n int, err error) {
	where := filter.where(0, math.MaxInt64)
	b := s.schema.Snapshot()
	b.Queue(`SELECT count(*) FROM {schema}.outbox_parked WHERE `+where.SQL(), where.Args...).Scan(&n)
	if err := b.Commit(ctx, s.db); err != nil {
		return 0, fmt.Errorf("outbox: count parked events: %w", err)
	}
	return n, nil
}
