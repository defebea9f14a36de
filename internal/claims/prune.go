package claims

import (
	"context"
	"time"
)

const pruneRows = 10_000

// Prune deletes the expired claims of every consumer in the schema, a batch at a
// time, and moves each handler's horizon in the same transaction. It leaves the
// work to another process that is already at it.
func (l *Ledger) Prune(ctx context.Context) error {
	from := time.Unix(0, 0) // spares each batch the index entries that wait for vacuum
	for {
		var deleted int64
		b := l.Schema.Begin()
		b.Queue(`WITH pruned AS (
				DELETE FROM {schema}.processed_events WHERE ctid = ANY(ARRAY(
					SELECT ctid FROM {schema}.processed_events p
					WHERE expires_at >= $1 AND expires_at < now()
					AND (SELECT pg_try_advisory_xact_lock(hashtext('millrace.prune'), hashtext('{schema}')))
					AND NOT EXISTS (SELECT FROM {schema}.inbox m WHERE m.event_id = p.event_id AND m.consumer = p.consumer OFFSET 0)
					ORDER BY expires_at LIMIT $2))
				RETURNING consumer, handler, event_time, expires_at
			), moved AS (
				INSERT INTO {schema}.processed_horizons AS h
				SELECT consumer, handler, max(event_time) FROM pruned WHERE event_time IS NOT NULL GROUP BY consumer, handler
				ON CONFLICT (consumer, handler) DO UPDATE SET event_time = greatest(h.event_time, excluded.event_time)
			) SELECT count(*), coalesce(max(expires_at), $1) FROM pruned`, from, pruneRows).Scan(&deleted, &from)
		if err := b.Commit(ctx, l.DB); err != nil || deleted < pruneRows {
			return err
		}
	}
}
