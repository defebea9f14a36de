package millrace_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func migrate(t *testing.T, pool *pgxpool.Pool, schema string) error {
	return millrace.Migrate(t.Context(), pool, millrace.MigrateConfig{Schema: schema})
}

func newPool(t *testing.T, db testenv.Database, adjust func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	cfg := db.Pool.Config()
	adjust(cfg)
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func lines(t *testing.T, db testenv.Database, query string) []string {
	t.Helper()
	rows, _ := db.Pool.Query(t.Context(), db.SQL(query))
	lines, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return lines
}

// history changes if a migration is applied again.
func history(t *testing.T, db testenv.Database) []string {
	t.Helper()
	return lines(t, db, "SELECT format('%s %s', version, xmin) FROM {schema}.millrace_migrations ORDER BY version")
}

// objects lists the columns, indexes and functions, without the schema's name.
func objects(t *testing.T, db testenv.Database) []string {
	t.Helper()
	return lines(t, db, `
		SELECT format('%s %s %s', relname, attname, format_type(atttypid, atttypmod))
		  FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = '{schema}'::regnamespace
		UNION ALL
		SELECT proname || replace(prosrc, '{schema}', '') FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace
		ORDER BY 1`)
}

func requireMigrated(t *testing.T, db testenv.Database) {
	t.Helper()
	files, err := os.ReadDir("migrations")
	require.NoError(t, err)
	require.Len(t, history(t, db), len(files))
	db.Exec(t, "SELECT {schema}.enqueue('orders', 'placed')")
}

func TestMigrateAgainChangesNothing(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	requireMigrated(t, db)
	before := history(t, db)

	require.NoError(t, migrate(t, db.Pool, db.Schema))
	require.Equal(t, before, history(t, db))
	require.EqualValues(t, 1, db.Int(t, "SELECT count(*) FROM {schema}.outbox_pending"))
}

func TestMigrateFromManyCallersAtOnce(t *testing.T) {
	t.Parallel()
	for _, isolation := range []string{"read committed", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			t.Parallel()
			db := testenv.EmptyDB(t)
			pool := newPool(t, db, func(cfg *pgxpool.Config) {
				cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = isolation
			})
			// With the connections made beforehand, the calls really do overlap.
			conns := make([]*pgxpool.Conn, pool.Config().MaxConns)
			for i := range conns {
				var err error
				conns[i], err = pool.Acquire(t.Context())
				require.NoError(t, err)
			}
			var callers errgroup.Group
			for range 2 * len(conns) {
				callers.Go(func() error { return migrate(t, pool, db.Schema) })
			}
			for _, conn := range conns {
				conn.Release()
			}
			require.NoError(t, callers.Wait())
			requireMigrated(t, db)
		})
	}
}

func TestFailedMigrationLeavesNothingAndOneConnectionIsEnough(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	pool := newPool(t, db, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	db.Exec(t, "CREATE SCHEMA {schema}; CREATE TABLE {schema}.outbox_delayed (mine int)")
	before := objects(t, db)

	require.ErrorContains(t, migrate(t, pool, db.Schema), `"outbox_delayed" already exists`)
	require.Equal(t, before, objects(t, db))

	db.Exec(t, "DROP TABLE {schema}.outbox_delayed")
	require.NoError(t, migrate(t, pool, db.Schema))
	requireMigrated(t, db)
}

func TestMigrateRefusesBadSchemaNames(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	for _, name := range []string{`a"b`, "a'b", "a;b", "a.b", "a b", "1st", "$migration$", "schéma", "a\x00", strings.Repeat("a", 64)} {
		require.ErrorContains(t, migrate(t, db.Pool, name), "schema name", "%q", name)
		_, err := millrace.MigrationFile(millrace.MigrateConfig{Schema: name}, millrace.ToolPsql, 0)
		require.ErrorContains(t, err, "schema name", "%q", name)
	}
}

func TestMigrateTakesSchemaNamesAsTyped(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	require.NoError(t, migrate(t, db.Pool, "\uFEFF \""+strings.ToUpper(db.Schema)+"\"\r\n"))
	requireMigrated(t, db)
}

func TestMigrateMakesNoSecondSchemaBesideOneInMixedCase(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	mixed := "Shop_" + db.Schema
	db.Exec(t, `CREATE SCHEMA "`+mixed+`"`)
	defer db.Exec(t, `DROP SCHEMA IF EXISTS "`+mixed+`", `+mixed+` CASCADE`)
	require.ErrorContains(t, migrate(t, db.Pool, mixed), `beside the existing "`+mixed+`"`)

	db.Exec(t, `CREATE SCHEMA `+mixed)
	require.NoError(t, migrate(t, db.Pool, mixed), "an installation that has both keeps working")
}

func TestPrintedSQLDoesWhatMigrateDoes(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t)
	script, err := millrace.MigrationFile(millrace.MigrateConfig{Schema: db.Schema}, millrace.ToolPsql, 0)
	require.NoError(t, err)
	db.Exec(t, script)
	requireMigrated(t, db)
	require.Equal(t, objects(t, testenv.DB(t)), objects(t, db))

	before := history(t, db)
	require.NoError(t, migrate(t, db.Pool, db.Schema))
	db.Exec(t, script)
	require.Equal(t, before, history(t, db))
}

func TestUpToDateSchemaNeedsNoRightToCreate(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t) // DATABASE_URL may not allow creating a role
	db.Exec(t, `CREATE ROLE app;
		GRANT USAGE ON SCHEMA {schema} TO app;
		GRANT SELECT ON {schema}.millrace_migrations TO app`)
	pool := newPool(t, db, func(cfg *pgxpool.Config) {
		cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "SET ROLE app")
			return err
		}
	})
	require.NoError(t, migrate(t, pool, db.Schema))
	require.ErrorContains(t, migrate(t, pool, "another"), "permission denied")
}

func TestMigrateSucceedsOnceNewConnectionsCanWrite(t *testing.T) {
	t.Parallel()
	db := testenv.EmptyDB(t).Direct(t)
	db.Exec(t, "SET default_transaction_read_only = on")
	cfg := millrace.MigrateConfig{Schema: db.Schema}
	require.ErrorContains(t, millrace.Migrate(t.Context(), db.Pool, cfg), "read-only")
	require.NoError(t, millrace.Migrate(t.Context(), db.Pool, cfg))
}
