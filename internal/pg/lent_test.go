package pg_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatAHandlerKeepsCannotReachTheNextTransaction(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*rig, *turn){
		"commit":   func(r *rig, u *turn) { require.NoError(r.t, u.commit()) },
		"rollback": func(_ *rig, u *turn) { u.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r, ctx := newRig(t, 1), t.Context()
			first := r.begin("a")
			savepoint, err := first.lent.Begin(ctx)
			require.NoError(t, err)
			objects := savepoint.LargeObjects()
			next := r.queueNext()
			end(r, first)

			second := next()
			_, err = savepoint.Exec(ctx, "SELECT")
			assert.ErrorIs(t, err, pgx.ErrTxClosed)
			_, err = objects.Create(ctx, 0)
			assert.ErrorIs(t, err, pgx.ErrTxClosed)
			assert.ErrorIs(t, savepoint.Rollback(ctx), pgx.ErrTxClosed)
			require.NoError(t, second.commit())
		})
	}
}

func TestSavepointsNestAndEndOnce(t *testing.T) {
	r, ctx := newRig(t, 1), t.Context()
	u := r.begin("a")
	within := func(tx pgx.Tx, id string) pgx.Tx {
		savepoint, err := tx.Begin(ctx)
		require.NoError(t, err)
		r.exec(savepoint, `INSERT INTO {schema}.claims VALUES ('`+id+`')`)
		return savepoint
	}
	kept := within(u.lent, "kept")
	undone := within(kept, "undone")
	require.NoError(t, within(undone, "undone too").Commit(ctx))
	within(kept, "left open")
	_, err := undone.Exec(ctx, "SELECT 1/0")
	require.Error(t, err)
	require.NoError(t, undone.Rollback(ctx))
	require.NoError(t, kept.Commit(ctx))
	assert.ErrorIs(t, kept.Rollback(ctx), pgx.ErrTxClosed)
	require.NoError(t, u.commit())
	assert.Equal(t, "a kept", r.claimed())
}

func TestRowsLeftOpenAreNamedAndFailOnlyTheirOwnHandler(t *testing.T) {
	r := newRig(t, 1)
	first := r.begin("a")
	_, err := first.lent.Query(t.Context(), "SELECT 1") //nolint:sqlclosecheck // the mistake
	require.NoError(t, err)
	next := r.queueNext()
	assert.ErrorContains(t, first.Commit(), "left open")
	assert.False(t, first.Close(), "the mistake passed for a lost connection")
	require.NoError(t, next().commit())
	assert.Equal(t, "b", r.claimed())
}
