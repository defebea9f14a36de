package pg_test

import (
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestABatchThatFreezesOnDatabaseSQLLosesItsLocks(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	std := stdlib.OpenDBFromPool(db.Pool)
	defer std.Close()
	b := pg.Schema(db.Schema).Begin()
	b.Queue(`SELECT high FROM {schema}.outbox_cursor FOR UPDATE`).Each(func(pg.Row) error {
		// The batch goes no further until another connection has had its lock.
		db.Exec(t, `SET LOCAL lock_timeout = '30s'; SELECT FROM {schema}.outbox_cursor FOR UPDATE`)
		return nil
	})
	require.Error(t, b.Commit(t.Context(), pg.Std(std)))
}
