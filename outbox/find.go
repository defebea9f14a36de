package outbox

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// State is where an event stands in the outbox.
type State string

// An event is delayed until it is due, and then pending until it is sent or parked.
const (
	StateDelayed State = "delayed"
	StatePending State = "pending"
	StateParked  State = "parked"
	StateSent    State = "sent"
)

// Found is an event that a search has found.
type Found struct {
	// Seq is zero while it is delayed.
	Seq     int64  `json:"seq,omitempty"`
	EventID string `json:"event_id"`
	Topic   string `json:"topic"`
	Key     string `json:"key"`
	Type    string `json:"type,omitempty"`
	State   State  `json:"state"`
	// Time is when it was added, or while it is delayed, when it is due.
	Time time.Time `json:"time"`
	// ResentAt is set on a copy made by [Store.Resend].
	ResentAt time.Time `json:"resent_at,omitzero"`
	// Error is why it is parked, unless it only waits behind another.
	Error string `json:"error,omitempty"`
}

// Search looks for events by id or key. The log has no index on either, to keep
// writing cheap, so a search reads a part of it, from the newest event back.
type Search struct {
	// Terms are the ids and keys to look for.
	Terms []string
	// KeyPrefixes match the keys that start with one of them.
	KeyPrefixes []string
	// Before is the [Reach.Next] of an earlier search, to go on from there.
	Before int64
	// Near is when the event is thought to have been added. The log is nearly in
	// order of time, so it is searched around there too, however far back that is.
	Near time.Time
}

// Reach says how far a search looked.
type Reach struct {
	// Events is how many of the log's events it read in a row, and BackTo the time of the oldest.
	Events int64     `json:"events"`
	BackTo time.Time `json:"back_to,omitzero"`
	// Next is zero if it came to the start of the log.
	Next int64 `json:"next,omitempty"`
	// Partial says that there are more parked or delayed events than it read or returned.
	Partial bool `json:"partial"`
}

const (
	findRows = 100_000
	findHits = 50
	nearRows = 20_000
)

// Find returns the events that match a search. It reads at most 100,000 events each of the log, the
// parked and the delayed, and returns at most 50 of each, newest first.
func (s *Store) Find(ctx context.Context, search Search) ([]Found, Reach, error) {
	terms := []string{}
	for _, term := range search.Terms {
		terms = append(terms, eventlog.KeyColumns(term)...)
	}
	prefixes := []string{}
	for _, prefix := range search.KeyPrefixes {
		prefixes = append(prefixes, pg.Text(prefix))
	}
	var events []Found
	add := func(row pg.Row) error {
		var e Found
		var mark, packed []byte
		err := row.Scan(&e.Seq, &e.EventID, &e.Topic, &e.Key, &e.State, &e.Time, &e.Error, &mark, &packed)
		e.Type = headers.Unpack(packed)[millrace.MetaType]
		e.ResentAt = resentAt(e.Time, mark)
		if e.Seq == 0 || !slices.ContainsFunc(events, func(f Found) bool { return f.Seq == e.Seq }) {
			events = append(events, e)
		}
		return err
	}

	// The first pass only notes where the matches are, so that it also counts what it read.
	var reach Reach
	var logged, parked []int64
	var delayed []string
	var oldest *time.Time
	const matches = ` FILTER (WHERE id = ANY($1::text[]) OR key = ANY($1::text[]) OR key ^@ ANY($4::text[])))[1:$3]`
	b := s.schema.Snapshot()
	b.Queue(`SELECT count(*), coalesce(min(seq), 0), min(created_at), (array_agg(seq ORDER BY seq DESC)`+matches+`
		FROM (SELECT seq, created_at, id, key FROM {schema}.outbox WHERE seq < $5 ORDER BY seq DESC LIMIT $2) e`,
		terms, findRows, findHits, prefixes, cmp.Or(search.Before, math.MaxInt64)).Scan(&reach.Events, &reach.Next, &oldest, &logged)
	var parkedRead, delayedRead int
	if search.Before == 0 {
		b.Queue(`SELECT count(*), (array_agg(seq ORDER BY seq)`+matches+`
			FROM (SELECT seq, id, key FROM {schema}.outbox_parked ORDER BY seq LIMIT $2) e`, terms, findRows, findHits, prefixes).Scan(&parkedRead, &parked)
		b.Queue(`SELECT count(*), $1::text[] || (array_agg(id::text)`+matches+`
			FROM (SELECT id, key FROM {schema}.outbox_delayed ORDER BY deliver_at LIMIT $2) e`, terms, findRows, findHits, prefixes).Scan(&delayedRead, &delayed)
	}
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, Reach{}, fmt.Errorf("outbox: search: %w", err)
	}
	reach.BackTo = orZero(oldest)
	reach.Partial = parkedRead == findRows || delayedRead == findRows || len(parked) == findHits || len(delayed) == len(terms)+findHits
	if len(logged) == findHits {
		reach.Next = logged[findHits-1]
	} else if reach.Events < findRows {
		reach.Next = 0
	}

	b = s.schema.Snapshot()
	b.Queue(`SELECT 0::bigint, id, topic, coalesce(key, ''), 'delayed', deliver_at, '', NULL::bytea, headers
		FROM {schema}.outbox_delayed WHERE id = ANY($1::text[])`, delayed).Each(add)
	b.Queue(`SELECT seq, id, topic, coalesce(key, ''), 'parked', created_at, coalesce(error, ''), `+resentMark+`, headers
		FROM {schema}.outbox_parked WHERE seq = ANY($1::bigint[])`, slices.Concat(parked, logged)).Each(add)
	b.Queue(fromLog+`{schema}.outbox e WHERE e.seq = ANY($1::bigint[])`, logged).Each(add)
	if len(logged) == 0 && reach.Next != 0 && !search.Near.IsZero() {
		b.Queue(aroundTime+fromLog+`(SELECT * FROM {schema}.outbox WHERE seq >= (SELECT max(low) FROM halves) ORDER BY seq LIMIT $3) e
			WHERE id = ANY($2::text[]) LIMIT $4`, search.Near.Add(-10*time.Millisecond), terms, nearRows, findHits).Each(add)
	}
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, Reach{}, fmt.Errorf("outbox: search: %w", err)
	}
	slices.SortFunc(events, func(a, b Found) int {
		return cmp.Or(cmp.Compare(cmp.Or(b.Seq, math.MaxInt64), cmp.Or(a.Seq, math.MaxInt64)), b.Time.Compare(a.Time))
	})
	return events, reach, nil
}

const fromLog = `SELECT seq, id, topic, coalesce(key, ''),
		CASE WHEN EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.seq = e.seq OFFSET 0) THEN 'parked'
			WHEN (SELECT e.seq > high OR gaps @> e.seq FROM ` + eventlog.SavedCursor + ` saved) THEN 'pending' ELSE 'sent' END,
		created_at, '', ` + resentMark + `, headers FROM `

// aroundTime halves the log until it has the place of the time $1, give or take 5,000 events.
const aroundTime = `WITH RECURSIVE halves AS (
		SELECT min(seq) AS low, max(seq) AS high FROM {schema}.outbox
		UNION ALL
		SELECT CASE WHEN early THEN middle ELSE low END, CASE WHEN early THEN high ELSE middle END
		FROM halves, LATERAL (SELECT low + (high - low) / 2 AS middle) m,
			LATERAL (SELECT created_at < $1 AS early FROM {schema}.outbox WHERE seq >= middle ORDER BY seq LIMIT 1) probe
		WHERE high - low > 5000
	) `
