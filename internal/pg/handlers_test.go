package pg_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = 30 * time.Second

// desk is handlers that claim events on a small pool. The Database's pool is someone else.
type desk struct {
	testenv.Database
	t        *testing.T
	pool     *pgxpool.Pool
	handlers *pg.Handlers
	ledger   *claims.Ledger
}

func newDesk(t *testing.T, slots int32, change ...func(*pgxpool.Config)) *desk {
	t.Parallel()
	d := &desk{Database: testenv.DB(t), t: t}
	cfg := d.Pool.Config()
	cfg.MaxConns = slots + 1
	for _, c := range change {
		c(cfg)
	}
	if cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// Prepared statements need a session, which a pooler may not give.
		direct, err := pgconn.ParseConfig(d.DirectURL())
		require.NoError(t, err)
		cfg.ConnConfig.Host, cfg.ConnConfig.Port = direct.Host, direct.Port
	}
	var err error
	d.pool, err = pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(d.pool.Close)
	d.handlers = pg.Pgx(d.pool).Handlers()
	d.handlers.HoldFor(time.Hour)
	d.ledger, err = claims.New(pg.Pgx(d.Pool), d.Schema, "desk", 0, testenv.Logger(t))
	require.NoError(t, err)
	return d
}

type turn struct {
	pg.Tx
	lent  pgx.Tx
	event claims.Event
	err   error
}

func (d *desk) try(ctx context.Context, id string, opts pgx.TxOptions) *turn {
	u := &turn{event: claims.NewEvent(id, time.Now())}
	if u.Tx, u.err = d.handlers.Begin(ctx, opts, d.ledger.Claim("", []*claims.Event{&u.event})); u.err == nil {
		u.lent, _ = u.Lend(ctx).(pgx.Tx)
	}
	return u
}

func (d *desk) begin(id string) *turn {
	u := d.try(d.t.Context(), id, pgx.TxOptions{})
	require.NoError(d.t, u.err)
	return u
}

// queue returns once a handler is waiting for a slot. The function waits for it to begin.
func (d *desk) queue(id string, opts pgx.TxOptions) func() *turn {
	began := make(chan *turn, 1)
	go func() { began <- d.try(d.t.Context(), id, opts) }()
	require.Eventually(d.t, func() bool { return d.handlers.Queued() == 1 }, patience, time.Millisecond)
	return func() *turn {
		select {
		case u := <-began:
			require.NoError(d.t, u.err)
			return u
		case <-time.After(patience):
			require.FailNow(d.t, "the waiting handler never began")
			return nil
		}
	}
}

func (d *desk) commit(u *turn) error {
	defer u.Close()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	return u.Commit(ctx)
}

func (d *desk) exec(tx pgx.Tx, sql string) {
	_, err := tx.Exec(d.t.Context(), d.SQL(sql))
	require.NoError(d.t, err)
}

func (d *desk) setting(tx pgx.Tx, name string) (value string) {
	require.NoError(d.t, tx.QueryRow(d.t.Context(), `SELECT current_setting($1)`, name).Scan(&value))
	return value
}

func (d *desk) claimed() (ids string) {
	query := d.SQL(`SELECT coalesce(string_agg(event_id, ' ' ORDER BY event_id), '') FROM {schema}.processed_events`)
	require.NoError(d.t, d.Pool.QueryRow(d.t.Context(), query).Scan(&ids))
	return ids
}

// outside opens someone else's transaction.
func (d *desk) outside(sql string) pgx.Tx {
	tx, err := d.Pool.Begin(d.t.Context())
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	d.exec(tx, sql)
	return tx
}

// eachMode runs a test on a desk of one slot in each of pgx's modes.
func eachMode(t *testing.T, test func(t *testing.T, d *desk)) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			test(t, newDesk(t, 1, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }))
		})
	}
}

func TestAPassedConnectionHasATransactionOfItsOwn(t *testing.T) {
	eachMode(t, func(t *testing.T, d *desk) {
		first := d.begin("a")
		lockTimeout := d.setting(first.lent, "lock_timeout")
		d.exec(first.lent, `SET LOCAL work_mem = '77MB'`)
		next := d.queue("b", pgx.TxOptions{IsoLevel: pgx.Serializable})
		require.NoError(t, d.commit(first))

		second := next()
		passes := d.pool.Config().ConnConfig.DefaultQueryExecMode != pgx.QueryExecModeDescribeExec
		assert.Equal(t, passes, d.pool.Stat().AcquireCount() == 1)
		assert.Equal(t, claims.Fresh, second.event.Verdict)
		assert.Equal(t, "serializable", d.setting(second.lent, "transaction_isolation"))
		assert.Equal(t, lockTimeout, d.setting(second.lent, "lock_timeout"))
		assert.NotEqual(t, "77MB", d.setting(second.lent, "work_mem"))
		_, err := first.lent.Exec(t.Context(), "SELECT")
		require.ErrorIs(t, err, pgx.ErrTxClosed)
		second.Close()
		assert.Equal(t, "a", d.claimed())
	})
}

func TestAHandlersRoleNeedsNoRightToTheNextClaim(t *testing.T) {
	eachMode(t, func(t *testing.T, d *desk) {
		first := d.begin("a")
		d.exec(first.lent, `SET LOCAL ROLE pg_monitor`)
		next := d.queue("b", pgx.TxOptions{})
		assert.NoError(t, d.commit(first))
		require.NoError(t, d.commit(next()))
		assert.Equal(t, "a b", d.claimed())
	})
}

func TestARepeatBehindItsOriginalsCommitIsADuplicate(t *testing.T) {
	d := newDesk(t, 1)
	first := d.begin("a")
	next := d.queue("a", pgx.TxOptions{})
	require.NoError(t, d.commit(first))
	second := next()
	defer second.Close()
	assert.Equal(t, claims.Duplicate, second.event.Verdict)
}

const deferredUnique = `CREATE TABLE {schema}.seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`

func TestAFailedCommitIsNotTheNextHandlersFailure(t *testing.T) {
	eachMode(t, func(t *testing.T, d *desk) {
		d.Exec(t, deferredUnique)
		first := d.begin("a")
		d.exec(first.lent, `INSERT INTO {schema}.seats VALUES (1), (1)`)
		next := d.queue("b", pgx.TxOptions{})
		assert.Equal(t, "23505", pg.State(d.commit(first)))
		require.NoError(t, d.commit(next()))
		assert.Equal(t, "b", d.claimed())
	})
}

func TestAClaimThatMustWaitDoesNotHoldBackTheCommitBeforeIt(t *testing.T) {
	eachMode(t, func(t *testing.T, d *desk) {
		zombie := d.outside(`INSERT INTO {schema}.processed_events (consumer, event_id) VALUES ('desk', 'b')`)
		first := d.begin("a")
		next := d.queue("b", pgx.TxOptions{})
		committed := make(chan error, 1)
		go func() { committed <- first.Commit(t.Context()) }()
		select {
		case err := <-committed:
			require.NoError(t, err)
		case <-time.After(patience):
			assert.Fail(t, "the commit waited for another event's claim")
		}
		require.NoError(t, zombie.Commit(t.Context()))
		first.Close()
		second := next()
		defer second.Close()
		assert.Equal(t, claims.Duplicate, second.event.Verdict)
	})
}

func TestACommitThatMustWaitDoesNotHoldBackTheNextHandler(t *testing.T) {
	d := newDesk(t, 2)
	d.Exec(t, deferredUnique)
	rival := d.outside(`INSERT INTO {schema}.seats VALUES (1)`)
	stuck, other := d.begin("a"), d.begin("b")
	d.exec(stuck.lent, `INSERT INTO {schema}.seats VALUES (1)`)
	pid := testenv.PID(t, stuck.lent)
	next := d.queue("c", pgx.TxOptions{})
	committed := make(chan error, 1)
	go func() { committed <- d.commit(stuck) }()
	require.Eventually(t, func() bool { return d.Int(t, `SELECT cardinality(pg_blocking_pids($1))`, pid) > 0 }, patience, time.Millisecond)

	other.Close()
	third := next()
	assert.Equal(t, claims.Fresh, third.event.Verdict)
	require.NoError(t, d.commit(third))
	require.NoError(t, rival.Rollback(t.Context()))
	require.NoError(t, <-committed)
	assert.Equal(t, claims.Fresh, third.event.Verdict, "the abandoned claim wrote its answer")
	assert.Equal(t, "a c", d.claimed())
}

func TestAConnectionGoesBackToAPoolThatNeedsIt(t *testing.T) {
	t.Parallel()
	returns := func(t *testing.T, d *desk) {
		first := d.begin("a")
		next := d.queue("b", pgx.TxOptions{})
		before := d.pool.Stat().AcquireCount()
		require.NoError(t, d.commit(first))
		require.NoError(t, d.commit(next()))
		assert.Equal(t, before+1, d.pool.Stat().AcquireCount())
	}
	t.Run("to prepare it", func(t *testing.T) {
		returns(t, newDesk(t, 1, func(cfg *pgxpool.Config) {
			cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, nil }
		}))
	})
	t.Run("to clean it", func(t *testing.T) {
		returns(t, newDesk(t, 1, func(cfg *pgxpool.Config) { cfg.AfterRelease = func(*pgx.Conn) bool { return true } }))
	})
	t.Run("to retire it", func(t *testing.T) {
		d := newDesk(t, 1)
		d.handlers.HoldFor(time.Nanosecond)
		returns(t, d)
	})
	t.Run("for its other users", func(t *testing.T) {
		d := newDesk(t, 1)
		last, err := d.pool.Acquire(t.Context())
		require.NoError(t, err)
		defer last.Release()
		returns(t, d)
	})
}

func TestHandlersThatGiveUpAtAnyMomentLeakNothing(t *testing.T) {
	const slots, workers, each = 2, 8, 100
	d := newDesk(t, slots)
	var all sync.WaitGroup
	var committed sync.Map
	for worker := range workers {
		all.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for n := range each {
				id, wait := fmt.Sprint(worker, "-", n), patience
				if random.IntN(4) == 0 {
					wait = time.Duration(random.IntN(3000)) * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), wait)
				u := d.try(ctx, id, pgx.TxOptions{})
				if cancel(); u.err != nil {
					assert.Less(t, wait, patience, u.err)
				} else if assert.Equal(t, claims.Fresh, u.event.Verdict) && assert.NoError(t, d.commit(u)) {
					committed.Store(id, true)
				}
			}
		})
	}
	all.Wait()

	var count int64
	for range committed.Range {
		count++
	}
	assert.Equal(t, count, d.Int(t, `SELECT count(*) FROM {schema}.processed_events`))
	for slot := range slots {
		defer d.begin(fmt.Sprint("last-", slot)).Close()
	}
}
