package saga

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
)

const pruneRows = 2000

// prune deletes finished sagas, which alone have no watcher.
func (o *Orchestrator) prune(ctx context.Context) error {
	return deleteAll(ctx, o.pool, o.schema, `DELETE FROM {schema}.sagas WHERE ctid = ANY(ARRAY(
		SELECT ctid FROM {schema}.sagas WHERE watcher = '' AND wake_at < now()
		ORDER BY wake_at LIMIT $1 FOR UPDATE SKIP LOCKED))`)
}

func (p *Participant) prune(ctx context.Context) error {
	return deleteAll(ctx, p.pool, p.schema, `DELETE FROM {schema}.saga_steps WHERE ctid = ANY(ARRAY(
		SELECT ctid FROM {schema}.saga_steps WHERE expires_at < now() - $2::interval
		ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`, stepGrace)
}

// deleteAll repeats a statement that deletes at most $1 rows.
func deleteAll(ctx context.Context, pool *pgxpool.Pool, schema pg.Schema, sql string, args ...any) error {
	for {
		var deleted int64
		b := schema.Begin()
		b.Queue(sql, append([]any{pruneRows}, args...)...).Count(&deleted)
		if err := b.Commit(ctx, pg.Pgx(pool)); err != nil || deleted < pruneRows {
			return err
		}
	}
}
