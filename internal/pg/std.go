package pg

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Std returns a database/sql pool, on any PostgreSQL driver, as a DB.
func Std(db *sql.DB) DB { return stdDB{db, new(atomic.Bool)} }

type stdDB struct {
	db   *sql.DB
	utf8 *atomic.Bool // the database is known to be in UTF-8
}

var isolationLevels = map[pgx.TxIsoLevel]sql.IsolationLevel{
	pgx.ReadCommitted:  sql.LevelReadCommitted,
	pgx.RepeatableRead: sql.LevelRepeatableRead,
	pgx.Serializable:   sql.LevelSerializable,
}

func (db stdDB) Begin(ctx context.Context, opts pgx.TxOptions) (Tx, error) {
	conn, err := db.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: isolationLevels[opts.IsoLevel], ReadOnly: opts.AccessMode == pgx.ReadOnly})
	if err != nil {
		release(conn, ReadOnly(err))
		return nil, err
	}
	t := &stdTx{conn: conn, tx: tx, utf8: db.utf8}
	t.onPgx(func(conn *pgconn.PgConn) { t.socket = conn.Conn() })
	return t, nil
}

func (db stdDB) Direct(ctx context.Context) (Tx, error) {
	conn, err := db.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	t, isPgx := &stdTx{conn: conn, utf8: db.utf8}, false
	t.onPgx(func(*pgconn.PgConn) { isPgx = true })
	if isPgx {
		return t, nil
	}
	// lib/pq prepares and runs a statement in two round trips. Outside a transaction a pooler
	// may give them to different servers.
	if t.tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}); err != nil {
		release(conn, ReadOnly(err))
		return nil, err
	}
	return t, nil
}

// Reset does nothing, since database/sql has no way to.
func (stdDB) Reset() {}

// unlimitedPoolSize is how many connections handlers share on a pool that has no limit.
const unlimitedPoolSize = 64

func (db stdDB) sharing() *sharing {
	return sharingOf(db.db, cmp.Or(db.db.Stats().MaxOpenConnections, unlimitedPoolSize))
}

// stdTx holds its connection, so that it can tell afterwards whether it was lost.
type stdTx struct {
	conn *sql.Conn
	// tx may be nil on a connection from Direct.
	tx *sql.Tx
	// socket is nil unless the driver is pgx's.
	socket    net.Conn
	utf8      *atomic.Bool
	committed bool
	readOnly  bool // the server takes no writes
}

// runner is what *sql.Tx and *sql.Conn share.
type runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func (t *stdTx) runner() runner {
	if t.tx == nil {
		return t.conn
	}
	return t.tx
}

// onPgx calls fn if the driver is pgx's.
func (t *stdTx) onPgx(fn func(*pgconn.PgConn)) {
	_ = raw(t.conn, func(driver any) error {
		if conn, ok := driver.(interface{ Conn() *pgx.Conn }); ok {
			fn(conn.Conn().PgConn())
		}
		return nil
	})
}

// awaitDriver returns once the driver is in no call, since database/sql makes one at a time.
func (t *stdTx) awaitDriver() { _ = raw(t.conn, func(any) error { return nil }) }

// raw is conn.Raw, which dereferences nil if another goroutine closes conn just as it begins.
func raw(conn *sql.Conn, fn func(driver any) error) (err error) {
	began := false
	defer func() {
		if !began && recover() != nil {
			err = sql.ErrConnDone
		}
	}()
	return conn.Raw(func(driver any) error {
		began = true
		return fn(driver)
	})
}

func (t *stdTx) Send(ctx context.Context, statements ...*Statement) error {
	for _, s := range statements {
		if err := t.send(ctx, s); err != nil {
			return t.check(err)
		}
	}
	return nil
}

func (t *stdTx) send(ctx context.Context, s *Statement) error {
	if err := fitText(ctx, t, s); err != nil {
		return err
	}
	args, err := DriverArgs(s.Args)
	if err != nil {
		return err
	}
	if s.read == nil {
		result, err := t.runner().ExecContext(ctx, s.SQL, args...)
		if err == nil && s.changed != nil {
			*s.changed, err = result.RowsAffected()
		}
		return err
	}
	rows, err := t.runner().QueryContext(ctx, s.SQL, args...) //nolint:rowserrcheck // readAll does
	if err != nil {
		return err
	}
	return errors.Join(s.readAll(rows), rows.Close())
}

func (t *stdTx) Commit(ctx context.Context, statements ...*Statement) error {
	if t.tx == nil {
		return t.Send(ctx, statements...)
	}
	if t.idle() && ctx.Err() == nil {
		return errEnded
	}
	err := t.Send(ctx, statements...)
	if err == nil {
		err = t.tx.Commit()
	}
	t.committed = err == nil
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return errEnded
	}
	return err
}

// idle reports that the connection is in no transaction. pgx's driver would call a
// COMMIT there a success, where lib/pq refuses it.
func (t *stdTx) idle() (idle bool) {
	t.onPgx(func(conn *pgconn.PgConn) { idle = conn.TxStatus() == 'I' })
	return idle
}

func (t *stdTx) Close() (lost bool) {
	if t.tx != nil && !t.committed && t.tx.Rollback() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		lost = t.conn.PingContext(ctx) != nil
	}
	release(t.conn, t.readOnly)
	return lost || t.readOnly
}

// abort counts on the transaction's context having ended, at which database/sql rolls back
// and lib/pq cancels the statement that is running.
func (t *stdTx) abort() {
	if t.socket != nil {
		_ = t.socket.Close()
	}
	go release(t.conn, true) // it waits for the driver to return
}
