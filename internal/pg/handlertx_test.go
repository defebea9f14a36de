package pg_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 30 * time.Second

// rig is handlers that claim ids on a small pool. The Database's pool is someone else.
type rig struct {
	testenv.Database
	t     *testing.T
	pool  *pgxpool.Pool
	share *pg.Share
}

func newRig(t *testing.T, slots int32, change ...func(*pgxpool.Config)) *rig {
	t.Parallel()
	r := &rig{Database: testenv.DB(t), t: t}
	r.Exec(t, `CREATE TABLE {schema}.claims (id text PRIMARY KEY)`)
	cfg := r.Pool.Config()
	cfg.MaxConns = slots + 1
	for _, c := range change {
		c(cfg)
	}
	if cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// Prepared statements need a session, which a pooler may not give.
		direct, err := pgconn.ParseConfig(r.DirectURL())
		require.NoError(t, err)
		cfg.ConnConfig.Host, cfg.ConnConfig.Port = direct.Host, direct.Port
	}
	var err error
	r.pool, err = pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(r.pool.Close)
	r.share = pg.NewShare(pg.Pgx(r.pool), pg.Schema(r.Schema), pgx.TxOptions{})
	r.share.PassFor(time.Hour)
	return r
}

// turn is one handler's transaction.
type turn struct {
	*pg.HandlerTx
	ctx  context.Context
	lent pgx.Tx
}

// lazy returns a transaction that has no connection yet.
func (r *rig) lazy(id string) *turn {
	u := &turn{}
	u.ctx, u.HandlerTx = r.share.Begin(r.t.Context(), pg.Setup{Patient: true, MayPass: true, Opening: func(mark int64) *pg.Statement {
		return &pg.Statement{SQL: r.SQL(`INSERT INTO {schema}.claims SELECT $1::text WHERE ` + pg.Marked("$2")), Args: []any{id, mark}}
	}})
	lent, err := u.Lend(u.ctx)
	require.NoError(r.t, err)
	u.lent, _ = lent.(pgx.Tx)
	return u
}

// first runs a statement that can carry the opening.
func (u *turn) first(ctx context.Context) error {
	_, err := u.lent.Exec(ctx, "SELECT $1::int", 1)
	return err
}

func (r *rig) begin(id string) *turn {
	u := r.lazy(id)
	require.NoError(r.t, u.first(u.ctx))
	return u
}

// queueNext returns once a handler of the id "b" is waiting for a connection. The function waits for it to begin.
func (r *rig) queueNext() func() *turn {
	u, began := r.lazy("b"), make(chan error, 1)
	go func() { began <- u.first(u.ctx) }()
	require.Eventually(r.t, r.share.Contended, patience, time.Millisecond)
	return func() *turn {
		select {
		case err := <-began:
			require.NoError(r.t, err)
		case <-time.After(patience):
			require.FailNow(r.t, "the waiting handler never began")
		}
		return u
	}
}

func (u *turn) commit() error {
	defer u.Close()
	return u.Commit()
}

func (r *rig) exec(tx pgx.Tx, sql string) {
	_, err := tx.Exec(r.t.Context(), r.SQL(sql))
	require.NoError(r.t, err)
}

func (r *rig) claimed() (ids string) {
	query := r.SQL(`SELECT coalesce(string_agg(id, ' ' ORDER BY id), '') FROM {schema}.claims`)
	require.NoError(r.t, r.Pool.QueryRow(r.t.Context(), query).Scan(&ids))
	return ids
}

// outside opens someone else's transaction.
func (r *rig) outside(sql string) pgx.Tx {
	tx, err := r.Pool.Begin(r.t.Context())
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	r.exec(tx, sql)
	return tx
}

// eachMode runs a test on a rig of one slot in each of pgx's modes.
func eachMode(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			test(t, newRig(t, 1, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }))
		})
	}
}

// firstStatements are the ways in which a handler can begin. Each finds its own claim.
var firstStatements = map[string]func(ctx context.Context, tx pgx.Tx, sql, id string) (found bool, err error){
	"Exec": func(ctx context.Context, tx pgx.Tx, sql, id string) (bool, error) {
		tag, err := tx.Exec(ctx, sql, id)
		return tag.RowsAffected() == 1, err
	},
	"Exec of several": func(ctx context.Context, tx pgx.Tx, sql, id string) (bool, error) {
		if _, err := tx.Exec(ctx, "SELECT 1; SELECT 2"); err != nil {
			return false, err
		}
		tag, err := tx.Exec(ctx, sql, id)
		return tag.RowsAffected() == 1, err
	},
	"Query": func(ctx context.Context, tx pgx.Tx, sql, id string) (found bool, err error) {
		rows, _ := tx.Query(ctx, sql, id)
		for rows.Next() { // the rows are not closed, as pgx allows once they are read
			found = true
		}
		return found, rows.Err()
	},
	"Query with an option": func(ctx context.Context, tx pgx.Tx, sql, id string) (bool, error) {
		rows, _ := tx.Query(ctx, sql, pgx.QueryExecModeSimpleProtocol, id)
		return pgx.CollectOneRow(rows, pgx.RowTo[bool])
	},
	"QueryRow": func(ctx context.Context, tx pgx.Tx, sql, id string) (found bool, err error) {
		err = tx.QueryRow(ctx, sql, id).Scan(&found)
		return found, err
	},
	"SendBatch": func(ctx context.Context, tx pgx.Tx, sql, id string) (found bool, err error) {
		var b pgx.Batch
		b.Queue(sql, id).QueryRow(func(row pgx.Row) error { return row.Scan(&found) })
		err = tx.SendBatch(ctx, &b).Close()
		return found, err
	},
}

func TestAnyFirstStatementOpensTheTransactionAndNoneGetsPastALostClaim(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		find := r.SQL(`SELECT true FROM {schema}.claims WHERE id = $1`)
		for name, first := range firstStatements {
			u := r.lazy(name)
			require.Zero(t, r.pool.Stat().AcquiredConns(), name)
			found, err := first(u.ctx, u.lent, find, name)
			require.NoError(t, err, name)
			require.True(t, found, name)
			require.NoError(t, u.commit(), name)

			u = r.lazy(name)
			_, err = first(u.ctx, u.lent, find, name)
			require.Equal(t, "23505", pg.State(err), name)
			require.Error(t, u.first(u.ctx), name)
			require.Equal(t, "23505", pg.State(u.OpenError()), name)
			require.Error(t, u.commit(), name)
		}
	})
}

func TestAFirstStatementsOwnErrorIsNotTakenForTheClaims(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		for name, first := range firstStatements {
			for state, sql := range map[string]string{
				"42601": `SELEC $1`, "42P01": `SELECT true FROM nowhere WHERE $1 = ''`, "23505": `INSERT INTO {schema}.claims VALUES ($1) RETURNING true`,
			} {
				u := r.lazy("a")
				_, err := first(u.ctx, u.lent, r.SQL(sql), "a")
				require.Equal(t, state, pg.State(err), name)
				require.NoError(t, u.OpenError(), name)
				require.Error(t, u.Commit(), name)
				require.False(t, u.Close(), "%s passed for a lost connection", name)
			}
		}
		u := r.lazy("a")
		_, err := u.lent.Exec(u.ctx, "SELECT $1::int", make(chan int))
		require.ErrorContains(t, err, "encode")
		require.NoError(t, u.OpenError())
		require.False(t, u.Close(), "an argument that cannot be sent passed for a lost connection")
		require.Empty(t, r.claimed())
	})
}

func TestARevokedTransactionEndsWhateverItsHandlerIsDoing(t *testing.T) {
	r := newRig(t, 1)
	u := r.begin("a")
	returned := make(chan error)
	go func() {
		_, err := u.lent.Exec(context.Background(), r.SQL("SELECT pg_sleep(600), '{schema}'"))
		returned <- err
	}()
	require.Eventually(t, func() bool {
		return r.Int(t, `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND strpos(query, '{schema}') > 0`) == 1
	}, patience, time.Millisecond)
	u.Revoke(pg.ErrGaveWay)
	require.Error(t, <-returned)
	require.ErrorIs(t, context.Cause(u.ctx), pg.ErrGaveWay)
	require.Error(t, u.commit())
	require.NoError(t, r.begin("a").commit(), "the claim was not let go")
}

func TestALockWaitGivesWayOnlyToThoseWhoNeedItsConnection(t *testing.T) {
	r := newRig(t, 1)
	rival := r.outside(`INSERT INTO {schema}.claims VALUES ('a')`)
	blocked, returned := r.lazy("a"), make(chan error, 1)
	go func() { returned <- blocked.first(blocked.ctx) }()
	require.Eventually(t, func() bool {
		return r.Int(t, `SELECT count(*) FROM pg_locks WHERE waitstart < now() - interval '1.5 seconds' AND $1 = ANY(pg_blocking_pids(pid))`, testenv.PID(t, rival)) == 1
	}, patience, 20*time.Millisecond, "it gave way to nobody")

	require.NoError(t, r.begin("b").commit())
	require.Error(t, <-returned)
	require.ErrorIs(t, context.Cause(blocked.ctx), pg.ErrGaveWay)
	blocked.Close()
}

func TestAFirstStatementOnALockedTableGivesWay(t *testing.T) {
	// This mode goes around a pooler, which passes on no cancel request of a client that has left.
	r := newRig(t, 1, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheStatement })
	r.Exec(t, `CREATE TABLE {schema}.stock (id text)`)
	rival := r.outside(`LOCK {schema}.stock`)
	blocked, returned := r.lazy("a"), make(chan error, 1)
	defer blocked.Close()
	go func() {
		_, err := blocked.lent.Exec(blocked.ctx, r.SQL(`INSERT INTO {schema}.stock VALUES ($1)`), "a")
		returned <- err
	}()
	waiters := func() int64 {
		return r.Int(t, `SELECT count(*) FROM pg_locks WHERE NOT granted AND $1 = ANY(pg_blocking_pids(pid))`, testenv.PID(t, rival))
	}
	require.Eventually(t, func() bool { return waiters() == 1 }, patience, 20*time.Millisecond)

	require.NoError(t, r.begin("b").commit())
	require.Error(t, <-returned)
	require.ErrorIs(t, context.Cause(blocked.ctx), pg.ErrGaveWay)
	require.Eventually(t, func() bool { return waiters() == 0 }, patience, 20*time.Millisecond, "its session was left waiting")
}

func TestHandlersThatGiveUpOrAreRevokedAtAnyMomentLeakNothing(t *testing.T) {
	const slots, workers, each = 2, 8, 40
	r := newRig(t, slots)
	var all sync.WaitGroup
	var committed, unknown atomic.Int64
	for worker := range workers {
		all.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for n := range each {
				u := r.lazy(fmt.Sprint(worker, "-", n))
				ctx, cancel := context.WithCancel(u.ctx)
				switch wait := time.Duration(random.IntN(3000)) * time.Microsecond; random.IntN(12) {
				case 0:
					time.AfterFunc(wait, cancel)
				case 1:
					time.AfterFunc(wait, func() { u.Revoke(pg.ErrGaveWay) })
				}
				switch {
				case u.first(ctx) != nil:
				case u.Commit() == nil:
					committed.Add(1)
				default:
					unknown.Add(1)
				}
				u.Close()
				cancel()
			}
		})
	}
	all.Wait()

	claims := r.Int(t, `SELECT count(*) FROM {schema}.claims`)
	assert.Greater(t, committed.Load(), int64(workers*each/2))
	assert.True(t, committed.Load() <= claims && claims <= committed.Load()+unknown.Load(), "%d claims", claims)
	for slot := range slots {
		defer r.begin(fmt.Sprint("last-", slot)).Close()
	}
}
