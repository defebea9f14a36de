package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Pgx returns a pgx pool as a DB.
func Pgx(pool *pgxpool.Pool) DB { return pgxDB{pool} }

type pgxDB struct{ pool *pgxpool.Pool }

func (db pgxDB) Begin(ctx context.Context, opts pgx.TxOptions) (Tx, error) {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &pgxTx{conn: conn, begin: beginSQL(opts)}, nil
}

func beginSQL(opts pgx.TxOptions) string {
	begin := "BEGIN"
	if opts.IsoLevel != "" {
		begin += " ISOLATION LEVEL " + string(opts.IsoLevel)
	}
	if opts.AccessMode != "" {
		begin += " " + string(opts.AccessMode)
	}
	return begin
}

type pgxTx struct {
	conn *pgxpool.Conn
	// begin goes out with the first statements, and is then cleared.
	begin string
	lent  *loan
}

func (t *pgxTx) Send(ctx context.Context, statements ...*Statement) error {
	if err := fitText(ctx, t, statements...); err != nil {
		return err
	}
	return t.check(t.conn.SendBatch(ctx, t.batch(statements)).Close())
}

var (
	errEnded   = errors.New("the transaction was ended by a COMMIT or ROLLBACK statement; leave both to Millrace")
	errAborted = errors.New("a statement failed and its error was not returned, so the transaction cannot commit")
	errBusy    = errors.New("rows or batch results were left open, so the transaction cannot commit; close them before returning")
)

func (t *pgxTx) Commit(ctx context.Context, last ...*Statement) error {
	_, err := t.commit(ctx, last)
	return err
}

// commit sends last, COMMIT and after. Once it has committed, an error is of those after.
func (t *pgxTx) commit(ctx context.Context, last []*Statement, after ...*Statement) (committed bool, err error) {
	t.endLoan(ctx)
	conn := t.conn.Conn().PgConn()
	switch status := conn.TxStatus(); {
	case conn.IsBusy():
		return false, errBusy
	case status == 'E':
		return false, errAborted
	case status == 'I' && t.begin == "":
		return false, errEnded
	}
	if err := fitText(ctx, t, last...); err != nil {
		return false, err
	}
	batch := t.batch(last)
	if t.lent != nil {
		batch.QueuedQueries = append(t.lent.last, batch.QueuedQueries...)
	}
	if batch.Len()+len(after) == 0 {
		_, err = t.conn.Exec(ctx, "COMMIT")
		return err == nil, err
	}
	batch.Queue("COMMIT").Exec(func(pgconn.CommandTag) error {
		committed = true
		return nil
	})
	queue(batch, after)
	err = t.conn.SendBatch(ctx, batch).Close()
	return committed, t.check(err)
}

func (t *pgxTx) batch(statements []*Statement) *pgx.Batch {
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, len(statements)+3)}
	if t.begin != "" {
		batch.Queue(t.begin)
		t.begin = ""
	}
	queue(batch, statements)
	return batch
}

func queue(batch *pgx.Batch, statements []*Statement) {
	for _, s := range statements {
		queued := batch.Queue(s.SQL, s.Args...)
		switch {
		case s.read != nil:
			queued.Query(func(rows pgx.Rows) error { return s.readAll(rows) })
		case s.changed != nil:
			queued.Exec(func(tag pgconn.CommandTag) error {
				*s.changed = tag.RowsAffected()
				return nil
			})
		}
	}
}

const rollbackTimeout = 2 * time.Second

func (t *pgxTx) Close() (lost bool) {
	// The pool destroys a connection that comes back busy or in a transaction.
	defer t.conn.Release()
	conn := t.conn.Conn().PgConn()
	if conn.TxStatus() == 'I' && (t.lent == nil || t.lent.over.Load()) {
		return conn.IsClosed()
	}
	ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
	defer cancel()
	if t.endLoan(ctx); !conn.IsClosed() && !conn.IsBusy() {
		_ = conn.Exec(ctx, "ROLLBACK").Close()
	}
	return conn.IsClosed()
}

func (t *pgxTx) Lend(ctx context.Context) any {
	t.lent = &loan{ctx: ctx, conn: t.conn.Conn()}
	return &lentTx{loan: t.lent}
}

func (t *pgxTx) endLoan(ctx context.Context) {
	if t.lent != nil {
		t.lent.end(ctx)
	}
}

// Run runs a statement that returns rows in a transaction of the user's.
func (s *Statement) Run(ctx context.Context, tx pgx.Tx) error {
	rows, err := tx.Query(ctx, s.SQL, s.Args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return s.readAll(rows)
}
