package relay

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

func (t *term) pruneEvery() time.Duration {
	return min(max(t.settings.retention/4, saveEvery), time.Minute)
}

// retention is the relay's own, or else the schema's as it is now: another relay may have
// raised it since this term began.
const retention = `coalesce(nullif($3::interval, '0'), (SELECT retention FROM {schema}.outbox_settings WHERE singleton), $4::interval)`

// pruner returns the chore that deletes old events, a page at a time. It walks
// up from the oldest, stays below the saved cursor's lowest gap, and stops at the
// first event that is too young, so it needs no index but the log's own.
func (t *term) pruner() func(context.Context) (bool, error) {
	var after int64 // spares each walk the index entries that wait for vacuum
	return func(ctx context.Context) (more bool, err error) {
		return false, pg.Prune(ctx, t.db, t.schema, eventlog.PageRows, &after, `WITH oldest AS (
				SELECT seq, created_at >= now() - `+retention+` AS young,
					sum(length(headers) + coalesce(length(payload), 0)) OVER (ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
				FROM {schema}.outbox
				WHERE seq > $2 AND seq < (SELECT coalesce(lower(gaps), high + 1) FROM `+eventlog.SavedCursor+` saved)
				ORDER BY seq LIMIT $1
			), deleted AS (
				DELETE FROM {schema}.outbox WHERE seq > $2
				AND seq < (SELECT coalesce(min(seq) FILTER (WHERE young OR before > $5), max(seq) + 1) FROM oldest)
				RETURNING seq
			) SELECT count(*) > 0 AND NOT EXISTS (SELECT FROM oldest WHERE young), coalesce(max(seq), $2) FROM deleted`,
			t.given.retention, defaultRetention, 16*eventlog.PageBytes)
	}
}
