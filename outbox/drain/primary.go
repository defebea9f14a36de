package drain

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

var errReadOnly = errors.New("drain: the connection leads to a read-only server, and has been closed")

// writablePool closes connections that a failover has left on a read-only server. The errors
// that would show this stay inside watermill-sql, so it goes by what the server reports.
type writablePool struct{ *pgxpool.Pool }

func (p writablePool) BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error) {
	tx, err := p.Pool.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	conn := tx.Conn().PgConn()
	if conn.ParameterStatus("in_hot_standby") != "on" && conn.ParameterStatus("default_transaction_read_only") != "on" {
		return tx, nil
	}
	_ = conn.Close(ctx)
	_ = tx.Rollback(ctx)
	return nil, errReadOnly
}
