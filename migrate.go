package millrace

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// DefaultSchema is the PostgreSQL schema used where a config names none.
const DefaultSchema = pg.DefaultSchema

// MigrateConfig says where the tables go. The zero value is ready to use.
type MigrateConfig struct {
	// Schema is the PostgreSQL schema, [DefaultSchema] if empty. Services that
	// share a database each take their own. The name is read in lower case, and Migrate
	// refuses to create it beside a schema that differs from it only in letter case.
	Schema string
}

// Migrate creates Millrace's tables or brings them up to date, in one
// transaction. Every instance of a service may call it as it starts: they take
// turns, and a schema that is up to date needs no right to create anything.
//
// It does not hold up a service that is running. If a table stays locked for half a
// second, it rolls back and tries again, until ctx ends or 5 minutes have passed.
func Migrate(ctx context.Context, pool *pgxpool.Pool, cfg MigrateConfig) error {
	if pool == nil {
		return errors.New("millrace: the pool is nil")
	}
	return migrate(ctx, pg.Pgx(pool), cfg)
}

// MigrateSQL is [Migrate] on database/sql, with any PostgreSQL driver.
func MigrateSQL(ctx context.Context, db *sql.DB, cfg MigrateConfig) error {
	if db == nil {
		return errors.New("millrace: the database is nil")
	}
	return migrate(ctx, pg.Std(db), cfg)
}

const migrateLimit = 5 * time.Minute

// The pauses let the statements that queued behind a try catch up.
var migrateBackoff = pause.Backoff{Min: 500 * time.Millisecond, Max: 5 * time.Second}

func migrate(ctx context.Context, db pg.DB, cfg MigrateConfig) error {
	schema, err := pg.ParseSchema(cfg.Schema)
	if err != nil {
		return fmt.Errorf("millrace: %w", err)
	}
	statement := migrationStatement(schema, 0, 1)
	started := time.Now()
	var lockErr error
	for try := 1; time.Since(started) < migrateLimit; try++ {
		err := runMigration(ctx, db, statement)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil && lockErr != nil {
			break
		}
		if !pg.Conflict(err) && pg.State(err) != pgerrcode.LockNotAvailable {
			return fmt.Errorf("millrace: migrate: %w", err)
		}
		lockErr = fmt.Errorf("%w%s", err, oldestLockHolder(ctx, db, schema))
		if !pause.For(ctx, migrateBackoff.After(try)) {
			break
		}
	}
	return fmt.Errorf("millrace: migrate: gave up after %v and changed nothing, since other transactions kept the tables locked: %w",
		time.Since(started).Round(time.Second), errors.Join(lockErr, ctx.Err()))
}

// runMigration reads committed rows, so that it sees what the caller before it has applied.
func runMigration(ctx context.Context, db pg.DB, statement string) error {
	tx, err := db.Begin(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Close()
	return tx.Commit(ctx, &pg.Statement{SQL: statement})
}

// oldestLockHolder describes, for an error, the likeliest transaction to be in the way.
// It returns "" if it finds none.
func oldestLockHolder(ctx context.Context, db pg.DB, schema pg.Schema) string {
	var holder string
	b := schema.Snapshot()
	b.Queue(`SELECT format('; the oldest is %s, which holds %s',
			coalesce('process ' || l.pid || coalesce(' (' || nullif(a.application_name, '') || ')', ''), 'a prepared transaction'),
			c.oid::regclass)
		FROM pg_locks l JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_stat_activity a ON a.pid = l.pid
		WHERE l.granted AND c.relkind = 'r' AND c.relnamespace = to_regnamespace('{schema}')
			AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY a.xact_start NULLS FIRST LIMIT 1`).Scan(&holder)
	if b.Commit(ctx, db) != nil {
		return ""
	}
	return holder
}
