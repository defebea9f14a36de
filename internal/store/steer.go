package store

import (
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// These add an operator's change to a batch.

// lockRecords orders a change with the consumer's instances putting their handlers on record.
func lockRecords(b *pg.Batch, consumer string) {
	b.Queue(`SELECT pg_advisory_xact_lock(hashtext('millrace.handlers'), hashtext('{schema}' || $1::text))`, pg.Name(consumer))
}

func change(b *pg.Batch, ref Ref, set string, value any, changed *int64) {
	lockRecords(b, ref.Consumer)
	b.Queue(`UPDATE {schema}.handlers h SET revision = revision + 1, `+set+` WHERE `+named, ref.args(value)...).Count(changed)
}

// SetPaused pauses or resumes a handler.
func SetPaused(b *pg.Batch, ref Ref, paused bool, changed *int64) {
	change(b, ref, `paused_at = CASE WHEN $3::boolean THEN coalesce(paused_at, now()) END`, paused, changed)
}

// SetRate sets a handler's rate limit, and frees what was reserved at another rate.
func SetRate(b *pg.Batch, ref Ref, rate float64, changed *int64) {
	change(b, ref, `rate = $3, rate_used_until = CASE WHEN rate = $3 THEN rate_used_until END`, rate, changed)
}

// SetConcurrency sets a handler's concurrency limit.
func SetConcurrency(b *pg.Batch, ref Ref, n int, changed *int64) {
	change(b, ref, `concurrency = $3`, n, changed)
}

// Forget deletes a handler's record, unless it has stored messages.
func Forget(b *pg.Batch, record Record, changed *int64) {
	lockRecords(b, record.Consumer)
	b.Queue(`WITH forgotten AS (
			DELETE FROM {schema}.handlers h WHERE id = $1 AND NOT EXISTS (
				SELECT FROM {schema}.inbox m WHERE m.consumer COLLATE "POSIX" = $2 AND m.handler = h.stored_as AND m.topic = h.topic)
			RETURNING id
		), instances AS (
			DELETE FROM {schema}.handler_instances WHERE handler_id IN (SELECT id FROM forgotten)
		) SELECT count(*) FROM forgotten`, record.ID, record.Consumer).Scan(changed)
}

// Rename has a new name lead to a handler's claims and stored messages. It changes nothing
// unless the handler is known, and the name is not another handler's.
func Rename(b *pg.Batch, ref Ref, name string, known, taken *bool) {
	inUse := func(stored string) string {
		return `({schema}.handler_has_rows($1, ` + stored + `) OR EXISTS (SELECT FROM {schema}.handlers WHERE consumer = $1 AND stored_as = ` + stored + `))`
	}
	lockRecords(b, ref.Consumer)
	b.Queue(`WITH names AS (
			SELECT `+storedName+` AS old, coalesce((SELECT stored_as FROM {schema}.handler_names WHERE consumer = $1 AND name = $3), $3) AS new
		), verdict AS MATERIALIZED (
			SELECT old, `+inUse("old")+` AS known, new <> old AND (new <> $3 OR `+inUse("new")+`) AS taken FROM names
		), aliased AS (
			INSERT INTO {schema}.handler_names SELECT $1, $3, old FROM verdict WHERE known AND NOT taken AND old <> $3 ON CONFLICT DO NOTHING
		), renamed AS (
			UPDATE {schema}.handlers SET name = $3 FROM verdict WHERE consumer = $1 AND stored_as = old AND NOT taken
		) SELECT known, taken FROM verdict`, ref.args(pg.Name(name))...).Scan(known, taken)
}

// PrunedThrough adds to b a query for the newest event time among a handler's pruned claims.
// It sets nothing if there are none.
func PrunedThrough(b *pg.Batch, record Record, at *time.Time) {
	b.Queue(`SELECT event_time FROM {schema}.processed_horizons WHERE consumer = $1 AND handler = $2`, record.Consumer, record.StoredAs).Scan(at)
}

// StartReplay asks for a replay, from the start if since is nil. It changes nothing if one is
// under way that goes further back, since the rest of that one would be lost.
//
// A generation is taken from the clock, so that one which a restored database has forgotten,
// and Kafka has not, is not used again.
func StartReplay(b *pg.Batch, record Record, since *time.Time, changed *int64) {
	b.Queue(`INSERT INTO {schema}.handler_replays AS r (consumer, handler, topic, generation, state, since)
		VALUES ($1, $2, $4, (date_part('epoch', now()) * 1e6)::bigint, 'preparing', $3)
		ON CONFLICT (consumer, handler) DO UPDATE
		SET generation = greatest(r.generation + 1, excluded.generation), topic = excluded.topic, state = 'preparing',
			since = excluded.since, requested_at = now(), spans = NULL
		WHERE r.state = 'finished' OR r.topic <> excluded.topic OR excluded.since IS NULL OR excluded.since <= r.since`,
		record.Consumer, record.StoredAs, since, record.Topic).Count(changed)
}
