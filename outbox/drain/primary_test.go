package drain

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

func TestTheOldTableIsReadAgainOnceNewConnectionsCanWrite(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t).Direct(t)
	db.Exec(t, "SET default_transaction_read_only = on")
	pool := writablePool{db.Pool}
	_, err := pool.BeginTx(t.Context(), pgx.TxOptions{})
	require.ErrorIs(t, err, errReadOnly)
	require.NoError(t, pgx.BeginTxFunc(t.Context(), pool, pgx.TxOptions{}, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), db.SQL("DELETE FROM {schema}.outbox"))
		return err
	}))
}
