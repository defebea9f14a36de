package store

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// Consumers adds to b a query for the first consumers that have claims. It hops
// through the index from one name to the next.
func Consumers(b *pg.Batch, limit int, found func(name string)) {
	b.Queue(`WITH RECURSIVE hop AS (
			SELECT min(consumer) AS name FROM {schema}.processed_events
			UNION ALL
			SELECT (SELECT min(consumer) FROM {schema}.processed_events WHERE consumer > hop.name) FROM hop WHERE name IS NOT NULL
		) SELECT name FROM hop WHERE name IS NOT NULL LIMIT $1`, limit,
	).Each(func(row pg.Row) error {
		var name string
		err := row.Scan(&name)
		found(name)
		return err
	})
}

// handlers is the first 1,000 handlers that have claims.
const handlers = `WITH RECURSIVE hop AS (
		(SELECT consumer, handler FROM {schema}.processed_events ORDER BY consumer, handler LIMIT 1)
		UNION ALL
		SELECT p.* FROM hop, LATERAL (SELECT consumer, handler FROM {schema}.processed_events
			WHERE (consumer, handler) > (hop.consumer, hop.handler) ORDER BY consumer, handler LIMIT 1) p
	), handlers AS (SELECT * FROM hop LIMIT 1000) `

// Claim is the record that an event has had its effect.
type Claim struct {
	Consumer, Handler, EventID string
	At                         time.Time
	EventTime                  *time.Time
}

// FindClaims adds to b a search for every handler's claims on some events.
func FindClaims(b *pg.Batch, ids []string, found func(Claim)) {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = pg.Name(id)
	}
	b.Queue(handlers+`SELECT h.*, event_id, processed_at, event_time FROM handlers h, LATERAL (
			SELECT * FROM {schema}.processed_events p WHERE p.consumer = h.consumer AND p.handler = h.handler AND event_id = ANY($1::text[]) OFFSET 0) p
		ORDER BY processed_at DESC`, names,
	).Each(func(row pg.Row) error {
		var m Claim
		err := row.Scan(&m.Consumer, &m.Handler, &m.EventID, &m.At, &m.EventTime)
		found(m)
		return err
	})
}

// ShortestRetention adds to b a query for the consumer that keeps its claims for the
// least time, going by each handler's last claim. It sets nothing if there is none.
func ShortestRetention(b *pg.Batch, consumer *string, retention *time.Duration) {
	b.Queue(handlers+`SELECT h.consumer, kept FROM handlers h, LATERAL (
			SELECT expires_at - greatest(event_time, processed_at) AS kept FROM {schema}.processed_events p
			WHERE p.consumer = h.consumer AND p.handler = h.handler ORDER BY event_id DESC LIMIT 1) p
		WHERE kept IS NOT NULL ORDER BY kept LIMIT 1`).Scan(consumer, retention)
}
