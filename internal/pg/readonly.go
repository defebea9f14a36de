package pg

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A failover can leave a pool with healthy connections to a server that takes no writes.
// No pool retires those, so each one is closed when it says so, and its replacement looks
// the primary up again.

// ReadOnly reports that the server refused a statement for being read-only or a standby.
func ReadOnly(err error) bool {
	switch State(err) {
	case pgerrcode.ReadOnlySQLTransaction:
		return true
	case pgerrcode.FeatureNotSupported:
		// The code has many other causes and the message may be translated, so the
		// server's function tells: an unlogged table, SERIALIZABLE, or READ WRITE.
		switch routine(err) {
		case "get_relation_info", "GetSerializableTransactionSnapshot", "call_enum_check_hook", "call_bool_check_hook":
			return true
		}
	}
	return false
}

// routine returns the server's function that raised err, from pgx or lib/pq.
func routine(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Routine
	}
	var e interface{ Get(field byte) string }
	if errors.As(err, &e) {
		return e.Get('R')
	}
	return ""
}

// CloseIfReadOnly closes a connection that gave a [ReadOnly] error, so that its pool drops
// it. It returns err. A [Tx] does this by itself for the statements that it sends.
func CloseIfReadOnly(conn *pgconn.PgConn, err error) error {
	if ReadOnly(err) {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		_ = conn.Close(ctx)
	}
	return err
}

// WithConn runs fn on one of the pool's connections, which it closes if fn's error is [ReadOnly].
func WithConn(ctx context.Context, pool *pgxpool.Pool, fn func(*pgx.Conn) error) error {
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		return CloseIfReadOnly(conn.Conn().PgConn(), fn(conn.Conn()))
	})
}

func (t *pgxTx) check(err error) error { return CloseIfReadOnly(t.conn.PgConn(), err) }

// check leaves the closing to Close, since database/sql would wait for the transaction.
func (t *stdTx) check(err error) error {
	t.readOnly = t.readOnly || ReadOnly(err)
	return err
}

// release returns a connection to its pool, or has the pool close it.
func release(conn *sql.Conn, discard bool) {
	if discard {
		_ = raw(conn, func(any) error { return driver.ErrBadConn })
	}
	_ = conn.Close()
}
