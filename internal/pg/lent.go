package pg

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// lentTx is the pgx.Tx that a handler gets. pgx's own cannot be had without a
// round trip for BEGIN alone. This one also refuses to end the transaction, and
// stops working once the connection has gone back to the pool.
type lentTx struct {
	ctx  context.Context
	conn *pgx.Conn
	over atomic.Bool
	// own is pgx's, made on demand for savepoints and large objects.
	own pgx.Tx
	// last goes out with COMMIT.
	last []*pgx.QueuedQuery
}

// SendLast runs a handler's last statements. In a transaction that was lent by
// [Tx.Lend] they share COMMIT's round trip, and an error of theirs is COMMIT's.
func SendLast(ctx context.Context, tx pgx.Tx, batch *pgx.Batch) error {
	if lent, ok := tx.(*lentTx); ok {
		lent.last = append(lent.last, batch.QueuedQueries...)
		return nil
	}
	return tx.SendBatch(ctx, batch).Close()
}

var errNotYours = errors.New("the transaction commits when the handler returns nil, and rolls back when it returns an error; do not end it yourself")

func (t *lentTx) Commit(context.Context) error   { return errNotYours }
func (t *lentTx) Rollback(context.Context) error { return errNotYours }
func (t *lentTx) Conn() *pgx.Conn                { return t.conn }

func (t *lentTx) pgxOwn(ctx context.Context) (_ pgx.Tx, err error) {
	if t.over.Load() {
		return nil, pgx.ErrTxClosed
	}
	if t.own == nil {
		t.own, err = t.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: ";"})
	}
	return t.own, err
}

func (t *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	own, err := t.pgxOwn(ctx)
	if err != nil {
		return nil, err
	}
	return own.Begin(ctx)
}

// LargeObjects has no way to return an error. The panic fails the attempt.
func (t *lentTx) LargeObjects() pgx.LargeObjects {
	own, err := t.pgxOwn(t.ctx)
	if err != nil {
		panic(err)
	}
	return own.LargeObjects()
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.over.Load() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.conn.Exec(ctx, sql, args...)
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if t.over.Load() {
		return closedRows{}, pgx.ErrTxClosed
	}
	return t.conn.Query(ctx, sql, args...)
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if t.over.Load() {
		return closedRows{}
	}
	return t.conn.QueryRow(ctx, sql, args...)
}

func (t *lentTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if t.over.Load() {
		return closedBatch{}
	}
	return t.conn.SendBatch(ctx, b)
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if t.over.Load() {
		return nil, pgx.ErrTxClosed
	}
	return t.conn.Prepare(ctx, name, sql)
}

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, src pgx.CopyFromSource) (int64, error) {
	if t.over.Load() {
		return 0, pgx.ErrTxClosed
	}
	return t.conn.CopyFrom(ctx, table, columns, src)
}

// closedRows has no current row, so the methods that describe one are not called.
type closedRows struct{ pgx.Rows }

func (closedRows) Close()                        {}
func (closedRows) Next() bool                    { return false }
func (closedRows) Err() error                    { return pgx.ErrTxClosed }
func (closedRows) Scan(...any) error             { return pgx.ErrTxClosed }
func (closedRows) CommandTag() pgconn.CommandTag { return pgconn.CommandTag{} }

type closedBatch struct{}

func (closedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, pgx.ErrTxClosed }
func (closedBatch) Query() (pgx.Rows, error)         { return closedRows{}, pgx.ErrTxClosed }
func (closedBatch) QueryRow() pgx.Row                { return closedRows{} }
func (closedBatch) Close() error                     { return pgx.ErrTxClosed }
func (closedBatch) Tx() pgx.Tx                       { return nil }
