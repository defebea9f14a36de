package relay

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const flushPoll = 25 * time.Millisecond

// Flush waits until the saved cursor has passed every event that is committed now. It reads
// the tables, so it makes no difference which relay leads.
func (r *Relay) Flush(ctx context.Context) error {
	var last int64
	b := r.schema.Snapshot()
	b.Queue(`SELECT coalesce(max(seq), 0) FROM {schema}.outbox`).Scan(&last)
	if err := b.Commit(ctx, r.db); err != nil {
		return err
	}
	for {
		unsent, err := r.hasUnsent(ctx, last)
		if err != nil || !unsent {
			return err
		}
		if !pause.For(ctx, flushPoll) {
			return ctx.Err()
		}
	}
}

func (r *Relay) hasUnsent(ctx context.Context, upTo int64) (unsent bool, err error) {
	b := r.schema.Snapshot()
	b.Queue(`SELECT EXISTS (SELECT FROM `+eventlog.SavedCursor+` saved,
		LATERAL (SELECT unnest(gaps) AS unsent UNION ALL SELECT int8range(high + 1, 9223372036854775807)) g,
		LATERAL (SELECT FROM {schema}.outbox WHERE seq >= lower(unsent) AND seq < upper(unsent) AND seq <= $1 ORDER BY seq LIMIT 1) o)`,
		upTo).Scan(&unsent)
	err = b.Commit(ctx, r.db)
	return unsent, err
}
