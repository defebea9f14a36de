package store

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// horizon is what is remembered of one handler's pruned claims.
type horizon struct {
	// time is the newest event time among them, or nil if none has been pruned.
	time *time.Time
	// allPositioned: each had a position, so partitions says all that time does.
	allPositioned bool
	partitions    map[string]partitionHorizon
}

type partitionHorizon struct {
	// first is the offset from which the partition's claims have had positions.
	first int64
	// These are the highest among the pruned claims. The stamp is nil if there are none.
	prunedOffset int64
	prunedStamp  *int64
}

// covers reports whether an event that has no claim may have had one that was pruned.
func (h horizon) covers(e *Event) bool {
	byTime := h.time != nil && e.Time != nil && !e.Time.After(*h.time)
	if e.Position == nil {
		return byTime
	}
	p, known := h.partitions[e.Position.Source]
	// A later timestamp at an earlier offset means that the topic has been made anew.
	if known && p.prunedStamp != nil && e.Position.Offset <= p.prunedOffset && e.Position.Stamp <= *p.prunedStamp {
		return true
	}
	mayHaveHadNoPosition := !h.allPositioned && (!known || e.Position.Offset < p.first)
	return byTime && mayHaveHadNoPosition
}

const pruneRows = 10_000

// Prune deletes the expired claims of every consumer in the schema, a batch at a time, and
// moves the horizons in the same transaction. It leaves the work to another process that
// is already at it.
func (c *Consumer) Prune(ctx context.Context) error {
	return pg.Prune(ctx, c.DB, c.Schema, pruneRows, new(time.Unix(0, 0)), `WITH pruned AS (
			DELETE FROM {schema}.processed_events WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM {schema}.processed_events p
				WHERE expires_at >= $2 AND expires_at < now()
				AND (SELECT pg_try_advisory_xact_lock(hashtext('millrace.prune'), hashtext('{schema}')))
				AND NOT EXISTS (SELECT FROM {schema}.inbox m WHERE m.event_id = p.event_id AND m.consumer = p.consumer OFFSET 0)
				ORDER BY expires_at LIMIT $1))
			RETURNING consumer, handler, event_time, position, expires_at
		), by_time AS (
			INSERT INTO {schema}.processed_horizons AS h (consumer, handler, event_time, all_positioned)
			SELECT consumer, handler, max(event_time), bool_and(position IS NOT NULL)
			FROM pruned WHERE event_time IS NOT NULL GROUP BY consumer, handler
			ON CONFLICT (consumer, handler) DO UPDATE
			SET event_time = greatest(h.event_time, excluded.event_time), all_positioned = h.all_positioned AND excluded.all_positioned
		), by_position AS (
			INSERT INTO {schema}.processed_positions AS h (consumer, handler, source, first_offset, pruned_offset, pruned_stamp)
			SELECT consumer, handler, part[1], max(part[2]::bigint), max(part[2]::bigint), max(part[3]::bigint)
			FROM pruned, regexp_match(position, '^(.*)/([0-9]+)@(-?[0-9]+)$') part WHERE part IS NOT NULL GROUP BY 1, 2, 3
			ON CONFLICT (consumer, handler, source) DO UPDATE
			SET pruned_offset = greatest(h.pruned_offset, excluded.pruned_offset), pruned_stamp = greatest(h.pruned_stamp, excluded.pruned_stamp)
		) SELECT count(*) = $1, coalesce(max(expires_at), $2) FROM pruned`)
}
