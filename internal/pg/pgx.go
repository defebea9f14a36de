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
	return db.acquire(ctx, beginSQL(opts))
}

func (db pgxDB) Direct(ctx context.Context) (Tx, error) { return db.acquire(ctx, "") }

func (db pgxDB) acquire(ctx context.Context, begin string) (Tx, error) {
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &pgxTx{pooled: pooled, conn: pooled.Conn(), acquired: time.Now(), begin: begin, direct: begin == ""}, nil
}

func (db pgxDB) Reset() { db.pool.Reset() }

func (db pgxDB) sharing() *sharing { return sharingOf(db.pool, int(db.pool.Stat().MaxConns())) }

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
	pooled *pgxpool.Conn
	conn   *pgx.Conn
	// acquired is when the connection left the pool.
	acquired time.Time
	// begin goes out with the first statements, and is then cleared.
	begin string
	// direct: it is from Direct, and has no transaction.
	direct bool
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
	if t.direct {
		return t.Send(ctx, last...)
	}
	if err := t.checkCommit(ctx, last); err != nil {
		return err
	}
	batch := t.batch(last)
	if batch.Len() == 0 {
		_, err := t.conn.Exec(ctx, "COMMIT")
		return t.check(err)
	}
	batch.Queue("COMMIT")
	return t.check(t.conn.SendBatch(ctx, batch).Close())
}

// checkCommit says why the transaction cannot commit, and readies its last statements.
func (t *pgxTx) checkCommit(ctx context.Context, last []*Statement) error {
	conn := t.conn.PgConn()
	switch status := conn.TxStatus(); {
	case conn.IsBusy():
		return errBusy
	case status == 'E':
		return errAborted
	case status == 'I' && t.begin == "":
		return errEnded
	}
	return fitText(ctx, t, last...)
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
	defer t.pooled.Release()
	conn := t.conn.PgConn()
	if conn.TxStatus() != 'I' && !conn.IsClosed() && !conn.IsBusy() {
		ctx, cancel := context.WithTimeout(context.Background(), rollbackTimeout)
		defer cancel()
		_ = conn.Exec(ctx, "ROLLBACK").Close()
	}
	return conn.IsClosed()
}

// abort closes only the socket, which unlike the rest of a connection is safe for concurrent use.
func (t *pgxTx) abort() { _ = t.pooled.Hijack().PgConn().Conn().Close() }

// KeepsPlans reports whether a transaction is known to prepare its statements. It asks no
// other pgx.Tx for its connection, since mocks panic at that.
func KeepsPlans(tx any) bool {
	switch tx := tx.(type) {
	case *lentTx:
		return tx.tx.share.execMode == pgx.QueryExecModeCacheStatement
	case *pgxpool.Tx:
		return tx.Conn().Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement
	}
	return false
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
