package pg

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// lentTx is the pgx.Tx that a handler gets, or a savepoint in it. Unlike pgx's own
// it refuses to end the transaction, and stops working with its loan.
type lentTx struct {
	*loan
	// savepoint is empty for the transaction itself.
	savepoint string
	ended     bool
}

// loan is a handler's use of a connection, which next serves another message.
type loan struct {
	ctx        context.Context
	conn       *pgx.Conn
	over       atomic.Bool
	savepoints int
	// objects is pgx's own transaction, without which there are no large objects. It
	// begins and commits with an empty statement.
	objects pgx.Tx
	// last goes out with COMMIT.
	last []*pgx.QueuedQuery
}

// end makes all that the handler may have kept stop working. Trouble with the
// connection is left to the COMMIT or ROLLBACK that follows.
func (l *loan) end(ctx context.Context) {
	// pgx would close a busy connection, which would then pass for a lost one.
	if !l.over.Swap(true) && l.objects != nil && !l.conn.PgConn().IsBusy() {
		_ = l.objects.Commit(ctx)
	}
}

func (t *lentTx) closed() bool { return t.ended || t.over.Load() }

// SendLast runs a handler's last statements. In a transaction that was lent by
// [Tx.Lend] they share COMMIT's round trip, and an error of theirs is COMMIT's.
func SendLast(ctx context.Context, tx pgx.Tx, batch *pgx.Batch) error {
	if lent, ok := tx.(*lentTx); ok && lent.savepoint == "" {
		lent.last = append(lent.last, batch.QueuedQueries...)
		return nil
	}
	return tx.SendBatch(ctx, batch).Close()
}

var errNotYours = errors.New("the transaction commits when the handler returns nil, and rolls back when it returns an error; do not end it yourself")

func (t *lentTx) Conn() *pgx.Conn { return t.conn }

func (t *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	t.savepoints++
	name := "sp_" + strconv.Itoa(t.savepoints)
	if _, err := t.Exec(ctx, "SAVEPOINT "+name); err != nil {
		return nil, err
	}
	return &lentTx{loan: t.loan, savepoint: name}, nil
}

func (t *lentTx) Commit(ctx context.Context) error   { return t.leave(ctx, "RELEASE SAVEPOINT ") }
func (t *lentTx) Rollback(ctx context.Context) error { return t.leave(ctx, "ROLLBACK TO SAVEPOINT ") }

func (t *lentTx) leave(ctx context.Context, command string) error {
	if t.savepoint == "" {
		return errNotYours
	}
	_, err := t.Exec(ctx, command+t.savepoint)
	t.ended = true
	return err
}

// LargeObjects has no way to return an error. The panic fails the attempt.
func (t *lentTx) LargeObjects() pgx.LargeObjects {
	if t.objects == nil {
		err := pgx.ErrTxClosed
		if !t.closed() {
			t.objects, err = t.conn.BeginTx(t.ctx, pgx.TxOptions{BeginQuery: ";", CommitQuery: ";"})
		}
		if err != nil {
			panic(err)
		}
	}
	return t.objects.LargeObjects()
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if t.closed() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	return t.conn.Exec(ctx, sql, args...)
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if t.closed() {
		return closedRows{}, pgx.ErrTxClosed
	}
	return t.conn.Query(ctx, sql, args...)
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if t.closed() {
		return closedRows{}
	}
	return t.conn.QueryRow(ctx, sql, args...)
}

func (t *lentTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if t.closed() {
		return closedBatch{}
	}
	return t.conn.SendBatch(ctx, b)
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if t.closed() {
		return nil, pgx.ErrTxClosed
	}
	return t.conn.Prepare(ctx, name, sql)
}

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, src pgx.CopyFromSource) (int64, error) {
	if t.closed() {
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
