package pg

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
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
	return &stdTx{conn: conn, tx: tx, utf8: db.utf8}, nil
}

// stdTx holds its connection, so that it can tell afterwards whether it was lost.
type stdTx struct {
	conn      *sql.Conn
	tx        *sql.Tx
	utf8      *atomic.Bool
	committed bool
	readOnly  bool // the server takes no writes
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
		result, err := t.tx.ExecContext(ctx, s.SQL, args...)
		if err == nil && s.changed != nil {
			*s.changed, err = result.RowsAffected()
		}
		return err
	}
	rows, err := t.tx.QueryContext(ctx, s.SQL, args...) //nolint:rowserrcheck // readAll does
	if err != nil {
		return err
	}
	return errors.Join(s.readAll(rows), rows.Close())
}

func (t *stdTx) Commit(ctx context.Context, statements ...*Statement) error {
	if t.idle() && ctx.Err() == nil {
		return errEnded
	}
	err := t.Send(ctx, statements...)
	if err == nil {
		err = t.tx.Commit()
	}
	if t.committed = err == nil; errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return errEnded
	}
	return err
}

// idle reports that the connection is in no transaction. pgx's driver would call a
// COMMIT there a success, where lib/pq refuses it.
func (t *stdTx) idle() (idle bool) {
	_ = t.conn.Raw(func(driver any) error {
		conn, ok := driver.(interface{ Conn() *pgx.Conn })
		idle = ok && conn.Conn().PgConn().TxStatus() == 'I'
		return nil
	})
	return idle
}

func (t *stdTx) Close() (lost bool) {
	if !t.committed && t.tx.Rollback() != nil {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		lost = t.conn.PingContext(ctx) != nil
	}
	release(t.conn, t.readOnly)
	return lost || t.readOnly
}

func (t *stdTx) Lend(context.Context) any { return t.tx }
