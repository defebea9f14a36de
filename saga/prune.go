package saga

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

const pruneRows = 2000

// prune deletes finished sagas, which alone have no watcher.
func (o *Orchestrator) prune(ctx context.Context) error {
	return pg.Prune(ctx, o.db, o.schema, pruneRows, new(time.Time), `WITH pruned AS (
			DELETE FROM {schema}.sagas WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM {schema}.sagas WHERE watcher = '' AND wake_at >= $2 AND wake_at < now()
				ORDER BY wake_at LIMIT $1 FOR UPDATE SKIP LOCKED))
			RETURNING wake_at
		) SELECT count(*) = $1, coalesce(max(wake_at), $2) FROM pruned`)
}

func (p *Participant) prune(ctx context.Context) error {
	return pg.Prune(ctx, p.db, p.schema, pruneRows, new(time.Time), `WITH pruned AS (
			DELETE FROM {schema}.saga_steps WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM {schema}.saga_steps WHERE expires_at >= $2 AND expires_at < now() - $3::interval
					AND (holder IS NULL OR held_until < now())
				ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))
			RETURNING expires_at
		) SELECT count(*) = $1, coalesce(max(expires_at), $2) FROM pruned`, stepGrace)
}
