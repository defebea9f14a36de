package store

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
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
	// Message has a payload only if it is from [GetStored].
	Message *message.Message
}

const (
	findRows = 200_000
	findHits = 50
)

// matchColumns are those of a message m, which may be missing, without its payload.
const matchColumns = `coalesce(seq, 0), coalesce(consumer, ''), coalesce(handler, ''),
	coalesce(topic, ''), coalesce(key, ''), coalesce(event_id, ''), coalesce(error, ''), coalesce(attempts, 0),
	coalesce((SELECT min(seq) FROM {schema}.inbox f WHERE f.lane = m.lane), 0), coalesce(stored_at, now()), due_at, event_time, uuid, headers`

// eachMatch reads rows that have matchColumns, a payload, and a column for each of more.
func eachMatch(found func(Match), more ...any) func(pg.Row) error {
	return func(row pg.Row) error {
		var m Match
		var uuid, packed, payload []byte
		err := row.Scan(append([]any{
			&m.Seq, &m.Consumer, &m.Handler, &m.Topic, &m.Key, &m.EventID, &m.Error, &m.Attempts,
			&m.First, &m.StoredAt, &m.DueAt, &m.EventTime, &uuid, &packed, &payload,
		}, more...)...)
		if err == nil && m.Seq != 0 {
			m.Message = Content{string(uuid), headers.Unpack(packed), payload}.Message()
			found(m)
		}
		return err
	}
}

// FindStored adds to b a search for the first messages whose event id or key is one of the terms, or whose
// key has one of the prefixes. Keys have no index, so it may read only some of the messages, and says so.
func FindStored(b *pg.Batch, terms, keyPrefixes []string, partial *bool, found func(Match)) {
	ids, keys := make([]string, len(terms)), make([]string, len(terms))
	for i, term := range terms {
		ids[i], keys[i] = pg.Name(term), KeyText(term)
	}
	b.Queue(`WITH scan AS (
			SELECT count(*) AS n, (array_agg(ctid ORDER BY seq) FILTER (WHERE key = ANY($2::text[]) OR key ^@ ANY($5::text[])))[1:$4] AS hits
			FROM (SELECT ctid, seq, key FROM {schema}.inbox LIMIT $3) m
		) SELECT `+matchColumns+`, NULL::bytea, n >= $3 OR coalesce(cardinality(hits), 0) >= $4
		FROM scan LEFT JOIN {schema}.inbox m
			ON m.ctid = ANY(hits || ARRAY(SELECT ctid FROM {schema}.inbox WHERE event_id = ANY($1::text[]) LIMIT $4))
		ORDER BY seq`, ids, keys, findRows, findHits, keyPrefixes,
	).Each(eachMatch(found, partial))
}

const ofConsumer = ` FROM {schema}.inbox WHERE ($1::text = '' OR consumer = $1)`

// ListStored adds to b a query for a consumer's messages, or everyone's, from the one after the given seq.
// No index has that order, to keep storing cheap, so it reads them all.
func ListStored(b *pg.Batch, consumer string, after int64, limit int, found func(Match)) {
	b.Queue(`SELECT `+matchColumns+`, NULL::bytea FROM {schema}.inbox m
		WHERE ctid = ANY(ARRAY(SELECT ctid`+ofConsumer+` AND seq > $2 ORDER BY seq LIMIT $3)) ORDER BY seq`,
		pg.Text(consumer), after, limit).Each(eachMatch(found))
}

// CountStored adds to b a count of a consumer's messages, or of everyone's.
func CountStored(b *pg.Batch, consumer string, n *int) {
	b.Queue(`SELECT count(*)`+ofConsumer, pg.Text(consumer)).Scan(n)
}

// GetStored adds to b a query for one message with its payload. The event's id is for the index.
func GetStored(b *pg.Batch, eventID string, seq int64, found func(Match)) {
	b.Queue(`SELECT `+matchColumns+`, payload FROM {schema}.inbox m WHERE event_id = $1 AND seq = $2`, pg.Text(eventID), seq).Each(eachMatch(found))
}
