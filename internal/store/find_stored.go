package store

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Match is a stored message that a search has found.
type Match struct {
	Seq                                           int64
	Consumer, Handler, Topic, Key, EventID, Error string
	Attempts                                      int
	// First is the Seq of its lane's first message.
	First    int64
	StoredAt time.Time
	// DueAt is nil for a dead letter.
	DueAt, EventTime *time.Time
}

const (
	findRows = 200_000
	findHits = 50
)

// FindStored adds to b a search for the first messages whose event id or key is one of the
// terms. Keys have no index, so it may read only some of the messages, and says so.
func FindStored(b *pg.Batch, terms []string, partial *bool, found func(Match)) {
	ids, keys := make([]string, len(terms)), make([]string, len(terms))
	for i, term := range terms {
		ids[i], keys[i] = pg.Name(term), KeyText(term)
	}
	b.Queue(`WITH scan AS (
			SELECT count(*) AS n, (array_agg(ctid ORDER BY seq) FILTER (WHERE key = ANY($2::text[])))[1:$4] AS hits
			FROM (SELECT ctid, seq, key FROM {schema}.inbox LIMIT $3) m
		) SELECT n >= $3 OR coalesce(cardinality(hits), 0) >= $4, coalesce(seq, 0), coalesce(consumer, ''), coalesce(handler, ''),
			coalesce(topic, ''), coalesce(key, ''), coalesce(event_id, ''), coalesce(error, ''), coalesce(attempts, 0),
			coalesce((SELECT min(seq) FROM {schema}.inbox f WHERE f.lane = m.lane), 0), coalesce(stored_at, now()), due_at, event_time
		FROM scan LEFT JOIN {schema}.inbox m
			ON m.ctid = ANY(hits || ARRAY(SELECT ctid FROM {schema}.inbox WHERE event_id = ANY($1::text[]) LIMIT $4))
		ORDER BY seq`, ids, keys, findRows, findHits,
	).Each(func(row pg.Row) error {
		var m Match
		err := row.Scan(partial, &m.Seq, &m.Consumer, &m.Handler, &m.Topic, &m.Key, &m.EventID, &m.Error, &m.Attempts,
			&m.First, &m.StoredAt, &m.DueAt, &m.EventTime)
		if m.Seq != 0 {
			found(m)
		}
		return err
	})
}
