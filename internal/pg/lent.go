package pg

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// lentTx is the pgx.Tx that a handler gets, or a savepoint in it. Unlike pgx's own it
// opens at its first statement, refuses to end the transaction, and stops working when
// the handler returns.
type lentTx struct {
	*loan
	// savepoint is empty for the transaction itself.
	savepoint string
	ended     bool
}

// loan is a handler's use of a transaction, whose connection next serves another message.
type loan struct {
	tx         *HandlerTx
	over       atomic.Bool
	savepoints int
	// objects is pgx's own transaction, without which there are no large objects. It
	// begins and commits with an empty statement.
	objects pgx.Tx
}

// end makes all that the handler may have kept stop working. Trouble with the
// connection is left to the COMMIT or ROLLBACK that follows. The loan may be nil.
func (l *loan) end() {
	if l == nil || l.over.Swap(true) {
		return
	}
	// pgx would close a busy connection, which would then pass for a lost one.
	if l.objects != nil && !l.objects.Conn().PgConn().IsBusy() {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		_ = l.objects.Commit(ctx)
	}
}

// AtCommit returns the statements that go out with the COMMIT of a handler's transaction.
// It panics unless tx came from [HandlerTx.Lend].
func AtCommit(tx pgx.Tx) *Deferred { return &tx.(*lentTx).tx.Last }

func (t *lentTx) closed() bool { return t.ended || t.over.Load() }

// carry returns nil unless it has sent the statement as the transaction's first.
func (t *lentTx) carry(ctx context.Context, sql string, args []any) pgx.BatchResults {
	if t.closed() || !t.tx.mayCarry(args) {
		return nil
	}
	return t.tx.carry(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args})
}

// open returns the connection for a statement. The caller then calls t.tx.endCall.
func (t *lentTx) open(ctx context.Context) (*pgx.Conn, error) {
	if t.closed() {
		return nil, pgx.ErrTxClosed
	}
	opened, err := t.tx.Open(ctx)
	if err != nil {
		return nil, err
	}
	t.tx.beginCall(handlersCall)
	conn, _ := opened.(*pgxTx)
	return conn.conn, nil
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	// Without arguments the SQL may be several statements, which a batch does not take.
	if len(args) > 0 {
		if results := t.carry(ctx, sql, args); results != nil {
			tag, _ := results.Exec()
			return tag, results.Close()
		}
	}
	conn, err := t.open(ctx)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	defer t.tx.endCall()
	return conn.Exec(ctx, sql, args...)
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if results := t.carry(ctx, sql, args); results != nil {
		inner, err := results.Query()
		rows := &carriedRows{Rows: inner, results: results}
		if err != nil {
			rows.Close()
		}
		return rows, err
	}
	conn, err := t.open(ctx)
	if err != nil {
		return failedRows{err: err}, err
	}
	defer t.tx.endCall()
	return conn.Query(ctx, sql, args...)
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if results := t.carry(ctx, sql, args); results != nil {
		return carriedRow{results}
	}
	conn, err := t.open(ctx)
	if err != nil {
		return failedRows{err: err}
	}
	defer t.tx.endCall()
	return conn.QueryRow(ctx, sql, args...)
}

func (t *lentTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if !t.closed() && t.tx.mayCarry(nil) {
		// pgx notes its prepared statements in what it sends, and the plain way may follow.
		copies := make([]*pgx.QueuedQuery, b.Len())
		for i, query := range b.QueuedQueries {
			copies[i] = new(*query)
		}
		if results := t.tx.carry(ctx, copies...); results != nil {
			return results
		}
	}
	conn, err := t.open(ctx)
	if err != nil {
		return failedBatch{err}
	}
	defer t.tx.endCall()
	return watchedBatch{conn.SendBatch(ctx, b), t.tx}
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	conn, err := t.open(ctx)
	if err != nil {
		return nil, err
	}
	defer t.tx.endCall()
	return conn.Prepare(ctx, name, sql)
}

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, src pgx.CopyFromSource) (int64, error) {
	conn, err := t.open(ctx)
	if err != nil {
		return 0, err
	}
	defer t.tx.endCall()
	return conn.CopyFrom(ctx, table, columns, src)
}

// Conn has no way to return an error. The panic ends the handler's run.
func (t *lentTx) Conn() *pgx.Conn {
	conn, err := t.open(t.tx.ctx)
	if err != nil {
		panic(err)
	}
	t.tx.endCall()
	return conn
}

// LargeObjects panics as Conn does.
func (t *lentTx) LargeObjects() pgx.LargeObjects {
	if t.objects == nil {
		objects, err := t.Conn().BeginTx(t.tx.ctx, pgx.TxOptions{BeginQuery: ";", CommitQuery: ";"})
		if err != nil {
			panic(err)
		}
		t.objects = objects
	}
	return t.objects.LargeObjects()
}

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

var errNotYours = errors.New("the transaction commits when the handler returns nil, and rolls back when it returns an error; do not end it yourself")

func (t *lentTx) leave(ctx context.Context, command string) error {
	if t.savepoint == "" {
		return errNotYours
	}
	_, err := t.Exec(ctx, command+t.savepoint)
	t.ended = true
	return err
}

// failedRows has no current row, so the methods that describe one are not called.
type failedRows struct {
	pgx.Rows
	err error
}

func (failedRows) Close()                                       {}
func (failedRows) Next() bool                                   { return false }
func (r failedRows) Err() error                                 { return r.err }
func (r failedRows) Scan(...any) error                          { return r.err }
func (failedRows) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (failedRows) FieldDescriptions() []pgconn.FieldDescription { return nil }

type failedBatch struct{ err error }

func (b failedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, b.err }
func (b failedBatch) Query() (pgx.Rows, error)         { return failedRows{err: b.err}, b.err }
func (b failedBatch) QueryRow() pgx.Row                { return failedRows{err: b.err} }
func (b failedBatch) Close() error                     { return b.err }
func (failedBatch) Tx() pgx.Tx                         { return nil }
