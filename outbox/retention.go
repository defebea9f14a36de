package outbox

import (
	"context"
	"time"
)

func (t *term) pruneEvery() time.Duration {
	return min(max(t.cfg.Retention/4, saveEvery), time.Minute)
}

// pruner returns the chore that deletes old events, a page at a time. It walks
// up from the oldest, stays below the saved cursor's lowest gap, and stops at the
// first event that is too young, so it needs no index but the log's own.
func (t *term) pruner() func(context.Context) (bool, error) {
	var after int64 // spares each walk the index entries that wait for vacuum
	return func(ctx context.Context) (more bool, err error) {
		var last int64
		b := t.schema.Begin()
		b.Queue(`WITH oldest AS (
				SELECT seq, created_at >= now() - $2::interval AS young,
					sum(length(headers) + coalesce(length(payload), 0)) OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
				FROM {schema}.outbox
				WHERE seq > $1 AND seq < (SELECT coalesce(lower(gaps), high + 1) FROM `+savedCursor+` saved)
				ORDER BY seq LIMIT $3
			), deleted AS (
				DELETE FROM {schema}.outbox WHERE seq > $1
				AND seq < (SELECT coalesce(min(seq) FILTER (WHERE young OR before > $4), max(seq) + 1) FROM oldest)
				RETURNING seq
			) SELECT coalesce(max(seq), $1), count(*) > 0 AND NOT EXISTS (SELECT FROM oldest WHERE young) FROM deleted`,
			after, t.cfg.Retention, pageRows, 16*pageBytes).Scan(&last, &more)
		if err := b.Commit(ctx, t.db); err != nil {
			return false, err
		}
		after = last
		return more, nil
	}
}
