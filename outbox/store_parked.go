package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
)

// Parked is an event that the broker refused, or one that waits behind such an event.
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
	// RetryAt is when the relay next tries it, and is zero behind another event.
	RetryAt time.Time `json:"retry_at,omitzero"`
	// Behind is the Seq of the event that holds it back, or zero if it is its key's first.
	Behind int64 `json:"behind,omitempty"`
	// Waiting counts the events behind a key's first, up to 1,000.
	Waiting int `json:"waiting"`
	// Headers and Payload are set by [Store.GetParked].
	Headers map[string]string `json:"headers,omitzero"`
	Payload []byte            `json:"payload,omitzero"`
}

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

// Page is a part of a list. The zero value is the first 100.
type Page struct {
	// After is the Seq of the last event of the page before.
	After int64
	// Limit is at most 1,000.
	Limit int
}

const maxPage = 1000

// ErrNotFound is wrapped by the error for a Seq that is not a parked event's.
var ErrNotFound = errors.New("no such parked event")

// where returns the filter as SQL, for seqs in (after, through].
func (f ParkedFilter) where(after, through int64) (string, []any) {
	if f.Seq != 0 {
		after, through = max(after, f.Seq-1), min(through, f.Seq)
	}
	where, args := []string{"seq > $1 AND seq <= $2"}, []any{after, through}
	and := func(set bool, condition string, arg any) {
		if set {
			args = append(args, arg)
			where = append(where, fmt.Sprintf(condition, len(args)))
		}
	}
	// The concatenations hold the planner to the order of seq.
	and(f.Topic != "", "topic || '' = $%d", matchableTopic(f.Topic))
	and(f.Key != "", "key || '' = $%d", matchable(f.Key))
	and(f.EventID != "", "id = $%d", matchable(f.EventID))
	and(f.Error != "", "strpos(lower(error), lower($%d)) > 0", pg.Text(f.Error))
	and(!f.Before.IsZero(), "parked_at < $%d", f.Before)
	return strings.Join(where, " AND "), args
}

// matchable turns what no text column can hold into text that matches nothing.
func matchable(s string) string {
	if pg.IsText(s) {
		return s
	}
	return pg.Name(s)
}

// matchableTopic leaves a blank topic as it is, to match nothing: an empty one matches all.
func matchableTopic(topic string) string { return matchable(cmp.Or(trimTopic(topic), topic)) }

// ListParked returns parked events in the order of the log, without headers and payloads.
func (s *Store) ListParked(ctx context.Context, filter ParkedFilter, page Page) ([]Parked, error) {
	if page.Limit < 0 || page.Limit > maxPage {
		return nil, fmt.Errorf("outbox: a page has at most %d parked events, not %d; ask for the rest with Page.After", maxPage, page.Limit)
	}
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
	where, args := filter.where(page.After, math.MaxInt64)
	var events []Parked
	b := s.schema.Snapshot()
	b.Queue(fmt.Sprintf(`SELECT seq, id, topic, coalesce(key, ''), attempts, coalesce(error, ''), created_at, parked_at, retry_at,
			coalesce(nullif(`+firstOfKey("seq")+`, seq), 0),
			CASE WHEN retry_at IS NULL THEN 0 ELSE (SELECT count(*) FROM (SELECT FROM {schema}.outbox_parked p
				WHERE p.topic = e.topic AND p.key = e.key AND p.seq > e.seq ORDER BY p.topic, p.key, p.seq LIMIT 1000) waiting) END, %s
		FROM {schema}.outbox_parked e WHERE %s ORDER BY seq LIMIT $%d`, content, where, len(args)+1), append(args, cmp.Or(page.Limit, 100))...,
	).Each(func(row pg.Row) error {
		var e Parked
		var retryAt *time.Time
		var packed []byte
		err := row.Scan(&e.Seq, &e.EventID, &e.Topic, &e.Key, &e.Attempts, &e.Error, &e.CreatedAt, &e.ParkedAt, &retryAt, &e.Behind, &e.Waiting, &packed, &e.Payload)
		if e.RetryAt = orZero(retryAt); packed != nil {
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
	where, args := filter.where(0, math.MaxInt64)
	b := s.schema.Snapshot()
	b.Queue(`SELECT count(*) FROM {schema}.outbox_parked WHERE `+where, args...).Scan(&n)
	if err := b.Commit(ctx, s.db); err != nil {
		return 0, fmt.Errorf("outbox: count parked events: %w", err)
	}
	return n, nil
}
