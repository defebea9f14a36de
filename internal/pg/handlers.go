package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Handlers begins the transactions that handlers run in.
//
// While handlers are queuing for a connection, one that commits sends the next one's
// BEGIN and first statement behind its own COMMIT, and then passes the connection on.
// Each still has a transaction to itself, for one round trip less. If anything about
// that goes wrong or is slow, the next one begins by itself, and learns of no error.
type Handlers struct {
	db    DB
	slots *slots
	// hold is how long a connection may go on without returning to the pool.
	hold time.Duration
	// spare reports that the pool has a connection for its other users.
	spare func() bool
}

const (
	// maxHold is how long a connection is passed on. The pool then gets its chance to
	// retire it, and a pooler to give its server to another client.
	maxHold = 100 * time.Millisecond
	// maxRide is how long a handler waits on another's COMMIT.
	maxRide = 500 * time.Millisecond
)

func (db pgxDB) Handlers() *Handlers {
	cfg := db.pool.Config()
	h := &Handlers{slots: slotsOf(db.pool, int(cfg.MaxConns)), db: db}
	// A hook may set a connection up for one message's context, such as its tenant.
	hooked := cfg.PrepareConn != nil || cfg.BeforeAcquire != nil || cfg.AfterRelease != nil //nolint:staticcheck // pgx still calls it
	// This mode prepares a whole batch before any of it runs. The next one's statement
	// would be prepared inside this transaction, under a role that the handler may have set.
	describes := cfg.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeDescribeExec
	if !hooked && !describes {
		h.hold, h.spare = maxHold, func() bool { return db.pool.Stat().AcquiredConns() < cfg.MaxConns }
	}
	return h
}

func (db stdDB) Handlers() *Handlers {
	return &Handlers{slots: slotsOf(db.db, db.db.Stats().MaxOpenConnections), db: db}
}

// opening is how a transaction begins.
type opening struct {
	opts  pgx.TxOptions
	first *Statement
}

// Begin waits its turn, and returns a transaction in which first has run.
func (h *Handlers) Begin(ctx context.Context, opts pgx.TxOptions, first *Statement) (Tx, error) {
	switch passed, err := h.slots.take(ctx, opening{opts, first}); {
	case err != nil:
		return nil, err
	case passed != nil:
		return passed, nil
	}
	inner, err := h.db.Begin(ctx, opts)
	if err != nil {
		h.slots.release()
		return nil, err
	}
	tx := &handlerTx{Tx: inner, from: h, firstSQL: first.SQL, acquired: time.Now()}
	if err := tx.Send(ctx, first); err != nil {
		tx.Close()
		return nil, Explain(err)
	}
	return tx, nil
}

// handlerTx holds a slot and a connection until it is closed or has passed them on.
type handlerTx struct {
	Tx
	from     *Handlers
	firstSQL string
	acquired time.Time
	passed   bool
}

func (t *handlerTx) Commit(ctx context.Context, last ...*Statement) error {
	slots := t.from.slots
	own, pipelined := t.Tx.(*pgxTx)
	next := slots.pick(func(o opening) bool {
		// Other SQL might fail to prepare, and take this transaction with it.
		return pipelined && o.first.hurried != nil && o.first.SQL == t.firstSQL && time.Since(t.acquired) < t.from.hold && t.from.spare()
	})
	if next == nil {
		return t.Tx.Commit(ctx, last...)
	}
	defer slots.putBack(next)
	defer time.AfterFunc(maxRide, func() { slots.putBack(next) }).Stop()

	first := &Statement{SQL: next.first.SQL, Args: next.first.hurried, read: func(row Row) (err error) {
		slots.whilePicked(next, func() { err = next.first.read(row) })
		return err
	}}
	committed, err := own.commit(ctx, last, &Statement{SQL: beginSQL(next.opts)}, first)
	if !committed {
		return err
	}
	if err == nil {
		t.passed = slots.pass(next, &handlerTx{Tx: &pgxTx{conn: own.conn}, from: t.from, firstSQL: t.firstSQL, acquired: t.acquired})
	}
	return nil
}

func (t *handlerTx) Close() (lost bool) {
	if t.passed {
		return false
	}
	defer t.from.slots.release()
	return t.Tx.Close()
}
