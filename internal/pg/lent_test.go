package pg_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatAHandlerKeepsCannotReachTheNextTransaction(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*desk, *turn){
		"commit":   func(d *desk, u *turn) { require.NoError(d.t, d.commit(u)) },
		"rollback": func(_ *desk, u *turn) { u.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			d, ctx := newDesk(t, 1), t.Context()
			first := d.begin("a")
			savepoint, err := first.lent.Begin(ctx)
			require.NoError(t, err)
			objects := savepoint.LargeObjects()
			next := d.queue("b", pgx.TxOptions{})
			end(d, first)

			second := next()
			_, err = savepoint.Exec(ctx, "SELECT")
			assert.ErrorIs(t, err, pgx.ErrTxClosed)
			_, err = objects.Create(ctx, 0)
			assert.ErrorIs(t, err, pgx.ErrTxClosed)
			assert.ErrorIs(t, savepoint.Rollback(ctx), pgx.ErrTxClosed)
			require.NoError(t, d.commit(second))
		})
	}
}

func TestSavepointsNestAndEndOnce(t *testing.T) {
	d, ctx := newDesk(t, 1), t.Context()
	u := d.begin("a")
	within := func(tx pgx.Tx, id string) pgx.Tx {
		savepoint, err := tx.Begin(ctx)
		require.NoError(t, err)
		d.exec(savepoint, `INSERT INTO {schema}.processed_events (consumer, event_id) VALUES ('desk', '`+id+`')`)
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
	require.NoError(t, d.commit(u))
	assert.Equal(t, "a kept", d.claimed())
}

func TestRowsLeftOpenAreNamedAndFailOnlyTheirOwnHandler(t *testing.T) {
	d := newDesk(t, 1)
	first := d.begin("a")
	_, err := first.lent.Query(t.Context(), "SELECT 1") //nolint:sqlclosecheck // the mistake
	require.NoError(t, err)
	next := d.queue("b", pgx.TxOptions{})
	assert.ErrorContains(t, first.Commit(t.Context()), "left open")
	assert.False(t, first.Close(), "the mistake passed for a lost connection")
	require.NoError(t, d.commit(next()))
	assert.Equal(t, "b", d.claimed())
}
