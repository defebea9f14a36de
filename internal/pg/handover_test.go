package pg_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
)

func (r *rig) setting(tx pgx.Tx, name string) (value string) {
	require.NoError(r.t, tx.QueryRow(r.t.Context(), `SELECT current_setting($1)`, name).Scan(&value))
	return value
}

func TestAPassedConnectionHasATransactionOfItsOwn(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		first := r.begin("a")
		r.exec(first.lent, `SET LOCAL work_mem = '77MB'`)
		_, err := first.Last.Exec(first.ctx, r.SQL(`INSERT INTO {schema}.claims VALUES ($1)`), "last")
		require.NoError(t, err)
		next := r.queueNext()
		require.NoError(t, first.commit())

		second := next()
		passes := r.pool.Config().ConnConfig.DefaultQueryExecMode != pgx.QueryExecModeDescribeExec
		assert.Equal(t, passes, r.pool.Stat().AcquireCount() == 1)
		assert.NotEqual(t, "77MB", r.setting(second.lent, "work_mem"))
		require.ErrorIs(t, first.first(t.Context()), pgx.ErrTxClosed)
		second.Close()
		assert.Equal(t, "a last", r.claimed())
	})
}

func TestAHandlersRoleNeedsNoRightToTheNextClaim(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		first := r.begin("a")
		r.exec(first.lent, `SET LOCAL ROLE pg_monitor`)
		next := r.queueNext()
		assert.NoError(t, first.commit())
		require.NoError(t, next().commit())
		assert.Equal(t, "a b", r.claimed())
	})
}

func TestATransactionThatWasMadeReadOnlyDoesNotMakeTheNextOneSo(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		first := r.begin("a")
		r.exec(first.lent, `SET TRANSACTION READ ONLY`)
		next := r.queueNext()
		assert.NoError(t, first.commit())
		require.NoError(t, next().commit())
		assert.Equal(t, "a b", r.claimed())
	})
}

func TestAPassedConnectionHasItsOwnHandlersIsolation(t *testing.T) {
	for _, first := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.Serializable} {
		t.Run("after "+string(first), func(t *testing.T) {
			r := newRig(t, 1)
			r.isolate(first)
			before := r.begin("a")
			r.isolate(pgx.Serializable)
			next := r.queueNext()
			require.NoError(t, before.commit())
			second := next()
			defer second.Close()
			assert.Equal(t, "serializable", r.setting(second.lent, "transaction_isolation"))
		})
	}
}

// isolate gives the transactions that follow a handler of their own, at an isolation level.
func (r *rig) isolate(level pgx.TxIsoLevel) {
	r.share = pg.NewShare(pg.Pgx(r.pool), pg.Schema(r.Schema), pgx.TxOptions{IsoLevel: level})
	r.share.PassFor(time.Hour)
}

func TestALostClaimDoesNotFailTheCommitBeforeIt(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		first, repeat, began := r.begin("a"), r.lazy("a"), make(chan error)
		go func() { began <- repeat.first(repeat.ctx) }()
		require.Eventually(t, r.share.Contended, patience, time.Millisecond)
		require.NoError(t, first.commit())
		require.Equal(t, "23505", pg.State(<-began))
		require.Error(t, repeat.commit())
		assert.Equal(t, "a", r.claimed())
	})
}

func TestAFailedCommitIsNotTheNextHandlersFailure(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig) {
		r.Exec(t, `CREATE TABLE {schema}.seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
		first := r.begin("a")
		r.exec(first.lent, `INSERT INTO {schema}.seats VALUES (1), (1)`)
		next := r.queueNext()
		assert.Equal(t, "23505", pg.State(first.commit()))
		require.NoError(t, next().commit())
		assert.Equal(t, "b", r.claimed())
	})
}

func TestAClaimThatMustWaitDoesNotHoldBackTheCommitBeforeIt(t *testing.T) {
	r := newRig(t, 1)
	rival := r.outside(`INSERT INTO {schema}.claims VALUES ('b')`)
	first := r.begin("a")
	next := r.queueNext()
	require.ErrorIs(t, first.commit(), pg.ErrUnanswered)
	assert.Equal(t, "a", r.claimed(), "a look-up would not find that it has committed")
	require.NoError(t, rival.Rollback(t.Context()))
	require.NoError(t, next().commit())
}

func TestAConnectionGoesBackToAPoolThatNeedsIt(t *testing.T) {
	t.Parallel()
	returns := func(t *testing.T, r *rig) {
		first := r.begin("a")
		next := r.queueNext()
		before := r.pool.Stat().AcquireCount()
		require.NoError(t, first.commit())
		require.NoError(t, next().commit())
		assert.Equal(t, before+1, r.pool.Stat().AcquireCount())
	}
	t.Run("to prepare it", func(t *testing.T) {
		returns(t, newRig(t, 1, func(cfg *pgxpool.Config) {
			cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, nil }
		}))
	})
	t.Run("to clean it", func(t *testing.T) {
		returns(t, newRig(t, 1, func(cfg *pgxpool.Config) { cfg.AfterRelease = func(*pgx.Conn) bool { return true } }))
	})
	t.Run("to retire it", func(t *testing.T) {
		r := newRig(t, 1)
		r.share.PassFor(time.Nanosecond)
		returns(t, r)
	})
	t.Run("for its other users", func(t *testing.T) {
		r := newRig(t, 1)
		last, err := r.pool.Acquire(t.Context())
		require.NoError(t, err)
		defer last.Release()
		returns(t, r)
	})
}
