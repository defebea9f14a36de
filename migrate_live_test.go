package millrace_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

const patience = 30 * time.Second

// atVersion5 fills an empty schema. A later migration alters its table outbox_delayed.
func atVersion5(t *testing.T, db testenv.Database) testenv.Database {
	t.Helper()
	db.Exec(t, `CREATE SCHEMA {schema};
		CREATE TABLE {schema}.millrace_migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
		INSERT INTO {schema}.millrace_migrations SELECT generate_series(1, 5)`)
	files, err := filepath.Glob("migrations/000[1-5]_*.sql")
	require.NoError(t, err)
	for _, file := range files {
		body, err := os.ReadFile(file)
		require.NoError(t, err)
		db.Exec(t, "DO $migration$ BEGIN\n"+string(body)+"\nEND $migration$")
	}
	return db
}

// longReader returns an open transaction that has read outbox_delayed.
func longReader(t *testing.T, db testenv.Database) pgx.Tx {
	t.Helper()
	tx, err := db.Pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), db.SQL("SELECT FROM {schema}.outbox_delayed"))
	require.NoError(t, err)
	return tx
}

func awaitLock(t *testing.T, db testenv.Database, condition string) {
	t.Helper()
	require.Eventually(t, func() bool {
		return db.Int(t, "SELECT count(*) FROM pg_locks WHERE relation = '{schema}.outbox_delayed'::regclass AND "+condition) > 0
	}, patience, 5*time.Millisecond, condition)
}

func openSQL(t *testing.T, driver string, db testenv.Database) *sql.DB {
	t.Helper()
	std, err := sql.Open(driver, db.URL)
	require.NoError(t, err)
	std.SetMaxOpenConns(1)
	t.Cleanup(func() { std.Close() })
	return std
}

func TestAMigrationGivesWayToALiveService(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"pool", "simple protocol", "pgx", "postgres", "printed"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			db := atVersion5(t, testenv.EmptyDB(t).Direct(t))
			cfg := millrace.MigrateConfig{Schema: db.Schema}
			long := longReader(t, db)
			done := make(chan error, 1)
			switch way {
			case "pool":
				go func() { done <- migrate(t, db.Pool, db.Schema) }()
			case "simple protocol":
				pool := newPool(t, db, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol })
				go func() { done <- migrate(t, pool, db.Schema) }()
			case "printed":
				script, err := millrace.MigrationFile(cfg, millrace.ToolPsql, 0)
				require.NoError(t, err)
				go func() {
					_, err := db.Pool.Exec(t.Context(), script)
					done <- err
				}()
			default:
				std := openSQL(t, way, db)
				go func() { done <- millrace.MigrateSQL(t.Context(), std, cfg) }()
			}
			awaitLock(t, db, "NOT granted")

			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, err := db.Pool.Exec(ctx, db.SQL("SELECT {schema}.enqueue('orders', 'placed', deliver_at => now() + '1 hour')"))
			require.NoError(t, err, "a writer gets through while the long transaction is open")
			require.Empty(t, done)

			require.NoError(t, long.Commit(ctx))
			require.NoError(t, <-done)
			requireMigrated(t, db)
		})
	}
}

func TestAMigrationThatCannotGetItsLocksNamesTheHolder(t *testing.T) {
	t.Parallel()
	db := atVersion5(t, testenv.EmptyDB(t))
	pid := testenv.PID(t, longReader(t, db))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- millrace.Migrate(ctx, db.Pool, millrace.MigrateConfig{Schema: db.Schema}) }()
	awaitLock(t, db, "NOT granted")
	db.Exec(t, "SELECT FROM {schema}.outbox_delayed") // returns when the first try has given way
	awaitLock(t, db, "NOT granted")
	cancel()

	err := <-done
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, err, "lock timeout")
	require.ErrorContains(t, err, fmt.Sprint("process ", pid))
	require.ErrorContains(t, err, "outbox_delayed")
	require.Len(t, history(t, db), 5)
}

func TestAMigrationIsTriedAgainAfterADeadlock(t *testing.T) {
	t.Parallel()
	db := atVersion5(t, testenv.EmptyDB(t))
	db.Exec(t, `CREATE SEQUENCE {schema}.tries;
		CREATE FUNCTION {schema}.lose_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('{schema}.tries') = 1 THEN RAISE deadlock_detected; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER lose_once BEFORE INSERT ON {schema}.millrace_migrations FOR EACH ROW EXECUTE FUNCTION {schema}.lose_once()`)
	require.NoError(t, migrate(t, db.Pool, db.Schema))
	requireMigrated(t, db)
}

func TestAutovacuumGivesWayToAMigration(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t, devstack.PostgresConfig{Settings: map[string]string{"autovacuum_naptime": "1s"}})
	db.Schema = "older"
	atVersion5(t, db)
	// At this pace the vacuum would take minutes.
	db.Exec(t, `ALTER TABLE {schema}.outbox_delayed SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
		SELECT {schema}.enqueue('orders', repeat('x', 1500)::bytea, deliver_at => now() + '1 hour') FROM generate_series(1, 5000)`)
	awaitLock(t, db, "mode = 'ShareUpdateExclusiveLock'")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, millrace.Migrate(ctx, db.Pool, millrace.MigrateConfig{Schema: db.Schema}))
}

func TestAFileOfLaterMigrationsNeedsTheEarlierOnes(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	file, err := millrace.MigrationFile(millrace.MigrateConfig{Schema: db.Schema}, millrace.ToolGolangMigrate, 5)
	require.NoError(t, err)
	require.NotContains(t, file, "0005_")
	_, err = db.Pool.Exec(t.Context(), file)
	require.ErrorContains(t, err, "apply the earlier file first")

	tx, err := atVersion5(t, db).Pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), "SET LOCAL lock_timeout = '7s';"+file)
	require.NoError(t, err)
	var timeout string
	require.NoError(t, tx.QueryRow(t.Context(), "SHOW lock_timeout").Scan(&timeout))
	require.Equal(t, "7s", timeout, "the rest of a tool's transaction keeps its own setting")
	require.NoError(t, tx.Commit(t.Context()))
	require.Equal(t, objects(t, testenv.DB(t)), objects(t, db))
}
