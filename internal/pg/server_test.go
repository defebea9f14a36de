package pg_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
)

// onEachDriver runs a test on pools of one connection.
func onEachDriver(t *testing.T, url string, test func(t *testing.T, db pg.DB)) {
	t.Run("pgx", func(t *testing.T) {
		cfg, err := pgxpool.ParseConfig(url)
		require.NoError(t, err)
		cfg.MaxConns = 1
		pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
		require.NoError(t, err)
		defer pool.Close()
		test(t, pg.Pgx(pool))
	})
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run("sql "+driver, func(t *testing.T) {
			db, err := sql.Open(driver, url)
			require.NoError(t, err)
			defer db.Close()
			db.SetMaxOpenConns(1)
			test(t, pg.Std(db))
		})
	}
}

func backendOf(t *testing.T, db pg.DB) (pid int) {
	b := pg.Schema("").Snapshot()
	b.Queue("SELECT pg_backend_pid()").Scan(&pid)
	require.NoError(t, b.Commit(t.Context(), db))
	return pid
}

func commitOne(t *testing.T, db pg.DB, schema, sql string) error {
	b := pg.Schema(schema).Begin()
	b.Queue(sql)
	return b.Commit(t.Context(), db)
}

func TestAReadOnlyConnectionLeavesItsPool(t *testing.T) {
	t.Parallel()
	env := testenv.DB(t)
	onEachDriver(t, env.DirectURL(), func(t *testing.T, db pg.DB) {
		before := backendOf(t, db)
		b := pg.Schema(env.Schema).Snapshot()
		b.Queue("DELETE FROM {schema}.outbox")
		err := b.Commit(t.Context(), db)
		require.True(t, pg.Unavailable(err), err)
		after := backendOf(t, db)
		require.NotEqual(t, before, after)

		err = commitOne(t, db, env.Schema, "SELECT count(*) FROM {schema}.outbox FOR UPDATE")
		require.Equal(t, "0A000", pg.State(err))
		require.False(t, pg.Unavailable(err), "a statement that is not supported is no outage")
		require.Equal(t, after, backendOf(t, db))
	})
}

func TestAConnectionToAStandbyLeavesItsPool(t *testing.T) {
	t.Parallel()
	env, primary := testenv.PrivateDB(t)
	standby, err := primary.StartStandby(t.Context(), primary.Address())
	require.NoError(t, err)
	defer standby.Close()
	onEachDriver(t, standby.URL, func(t *testing.T, db pg.DB) {
		for name, refused := range map[string]func() error{
			"an unlogged table": func() error { return commitOne(t, db, env.Schema, "SELECT FROM {schema}.outbox_lease") },
			"serializable": func() error {
				tx, err := db.Begin(t.Context(), pgx.TxOptions{IsoLevel: pgx.Serializable})
				if err != nil {
					return err
				}
				defer tx.Close()
				return tx.Send(t.Context(), &pg.Statement{SQL: "SELECT"})
			},
		} {
			before := backendOf(t, db)
			err := refused()
			require.True(t, pg.Unavailable(err), "%s: %v", name, err)
			require.NotEqual(t, before, backendOf(t, db), name)
		}
	})
}

func TestOnlyTheStandbyConfirmsWhatWasRead(t *testing.T) {
	t.Parallel()
	env, _ := testenv.PrivateDB(t)
	onEachDriver(t, env.URL, func(t *testing.T, db pg.DB) {
		read := func(ctx context.Context, found bool) error {
			return pg.Schema(env.Schema).Snapshot().CommitConfirmed(ctx, db, func() bool { return found })
		}
		require.NoError(t, read(t.Context(), true))

		env.SetStandby(t, "absent")
		defer env.SetStandby(t, "")
		require.NoError(t, read(t.Context(), false), "nothing was read, so nothing waits")

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- read(ctx, true) }()
		env.CancelStandbyWait(t)
		waiting := func() int64 { return env.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") }
		require.Eventually(t, func() bool { return len(result) > 0 || waiting() > 0 }, time.Minute, 5*time.Millisecond)
		cancel()
		err := <-result
		require.ErrorIs(t, err, pg.ErrUnconfirmed)
		require.True(t, pg.Unavailable(err))
		require.Eventually(t, func() bool { return waiting() == 0 }, time.Minute, 5*time.Millisecond, "no session is left waiting")
	})
}

func TestPruningShrinksABatchThatTimesOut(t *testing.T) {
	t.Parallel()
	env := testenv.DB(t)
	env.Exec(t, "CREATE TABLE {schema}.old (n int)")
	onEachDriver(t, env.DirectURL(), func(t *testing.T, db pg.DB) {
		env.Exec(t, "INSERT INTO {schema}.old SELECT generate_series(1, 100)")
		require.NoError(t, commitOne(t, db, env.Schema, "SET statement_timeout = 200"))
		var cursor int64
		require.NoError(t, pg.Prune(t.Context(), db, pg.Schema(env.Schema), 64, &cursor, `WITH pruned AS (
				DELETE FROM {schema}.old WHERE n > $2 AND n <= $2 + $1::int RETURNING n
			) SELECT count(*) = $1, coalesce(max(n), $2) FROM pruned, pg_sleep(CASE WHEN $1 > $3 THEN 60 ELSE 0 END)`, 20))
		require.Zero(t, env.Int(t, "SELECT count(*) FROM {schema}.old"))
		require.EqualValues(t, 100, cursor)
	})
}

func TestAnyTextIsStoredAndFoundInAnyEncoding(t *testing.T) {
	for _, encoding := range []string{"WIN1252", "EUC_JP"} {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			env := testenv.EncodedDB(t, encoding)
			env.Exec(t, "CREATE TABLE notes (note text PRIMARY KEY)")
			onEachDriver(t, env.DirectURL(), func(t *testing.T, db pg.DB) {
				env.Exec(t, "TRUNCATE notes")
				notes := []string{"Łódź", "Żódź", "café", "€ 😀", pg.Text("\xff\x00")}
				b := pg.Schema(env.Schema).Begin()
				b.Queue("INSERT INTO notes SELECT unnest($1::text[])", notes)
				require.NoError(t, b.Commit(t.Context(), db))
				for _, note := range notes {
					var deleted int64
					tx, err := db.Begin(t.Context(), pgx.TxOptions{})
					require.NoError(t, err)
					require.NoError(t, tx.Send(t.Context()))
					remove := &pg.Statement{SQL: "DELETE FROM notes WHERE note = $1", Args: []any{note}}
					require.NoError(t, tx.Commit(t.Context(), remove.Count(&deleted)))
					require.EqualValues(t, 1, deleted, note)
					tx.Close()
				}
			})
		})
	}
}
