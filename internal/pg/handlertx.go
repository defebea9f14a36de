package pg

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-go/millrace/internal/slots"
)

// HandlerTx is the transaction that a handler runs in. It takes a connection only when
// it is first used, and the connection can be taken back at any moment.
//
// Cancel and Revoke are safe for concurrent use. The rest is for one goroutine.
type HandlerTx struct {
	// Last is sent along with COMMIT.
	Last Deferred
	// OnCommitError, if set, is called with the error of a Commit that fails.
	OnCommitError func(error)

	share  *Share
	setup  Setup
	ctx    context.Context
	cancel context.CancelCauseFunc
	// mark is an advisory lock that the transaction holds, by which other connections can
	// find it on the server. A process id would not do, since a pooler invents those.
	mark int64
	lent *loan

	opened  bool
	openErr error
	// firstSQL is the SQL that opens the transaction, if the handler's rides with it.
	firstSQL []string
	// inherited is set, by another transaction, when the slot comes with a connection.
	inherited *handover

	// call is what the connection is being waited on for, or nil.
	call atomic.Pointer[call]

	mu   sync.Mutex
	hold *slots.Hold[*HandlerTx]
	conn Tx
	// ended is set by Close or Revoke, whichever comes first.
	ended bool
}

// Setup says how a [HandlerTx] begins.
type Setup struct {
	// Opening returns the statement that follows BEGIN. It must have [Marked] among its
	// conditions, with mark as that parameter. If it fails, so does all that follows.
	Opening func(mark int64) *Statement
	// Patient keeps the transaction from borrowing the pool's last connection.
	Patient bool
	// MayPass lets another transaction send its COMMIT: see [handover].
	MayPass bool
	// OnWait, if set, is called with true before the transaction waits its turn for a
	// connection, and with false afterwards.
	OnWait func(waiting bool)
}

// Marked returns a condition that is always true, given the placeholder for the mark.
func Marked(placeholder string) string {
	return `pg_try_advisory_xact_lock_shared(` + placeholder + `::bigint) IS NOT NULL`
}

// Begin returns a transaction that has no connection yet, and a context for the handler.
// If Millrace ends the transaction, it ends that context and gives the reason as its cause.
func (s *Share) Begin(ctx context.Context, setup Setup) (context.Context, *HandlerTx) {
	t := &HandlerTx{share: s, setup: setup, mark: rand.Int64()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t.ctx, t
}

// Lend returns the pgx.Tx or the *sql.Tx for the handler. A *sql.Tx cannot be made without
// a connection, so on database/sql it opens the transaction, and waits until ctx ends.
func (t *HandlerTx) Lend(ctx context.Context) (any, error) {
	if _, lazy := t.share.db.(pgxDB); lazy {
		if t.lent == nil {
			t.lent = &loan{tx: t}
		}
		return &lentTx{loan: t.lent}, nil
	}
	conn, err := t.Open(ctx)
	if err != nil {
		return nil, err
	}
	std, _ := conn.(*stdTx)
	return std.tx, nil
}

// Open takes a connection, and runs BEGIN and the opening statement, unless that is done.
func (t *HandlerTx) Open(ctx context.Context) (Tx, error) {
	conn, err := t.connect(ctx)
	if err != nil || t.opened {
		return conn, err
	}
	t.beginCall(ownCall)
	defer t.endCall()
	if err := conn.Send(ctx, t.setup.Opening(t.mark)); err != nil {
		return nil, t.failOpening(err)
	}
	t.opened = true
	return conn, nil
}

// Send runs statements of Millrace's own as a handler would, on either driver.
func (t *HandlerTx) Send(ctx context.Context, statements ...*Statement) error {
	lent, err := t.Lend(ctx)
	if err != nil {
		return err
	}
	if tx, ok := lent.(*lentTx); ok {
		var batch pgx.Batch
		queue(&batch, statements)
		return tx.SendBatch(ctx, &batch).Close()
	}
	t.beginCall(handlersCall)
	defer t.endCall()
	return t.conn.Send(ctx, statements...)
}

// Restart rolls back all that the handler has done, and ends its use of the transaction.
// Whatever follows opens the transaction anew.
func (t *HandlerTx) Restart() {
	t.lent.end()
	t.lent, t.Last = nil, nil
	conn := t.conn
	if conn != nil && t.openErr == nil && t.unlessEnded(func() { t.conn = nil }) {
		conn.Close()
		t.opened = false
	}
}

func (t *HandlerTx) failOpening(err error) error {
	t.openErr = Explain(err)
	return t.openErr
}

// OpenError returns why the transaction could not be opened, or nil. With such an error
// the transaction cannot commit, whatever the handler has made of it.
func (t *HandlerTx) OpenError() error { return t.openErr }

// connect returns the transaction's connection, and takes one if it has none.
func (t *HandlerTx) connect(ctx context.Context) (Tx, error) {
	// Only this goroutine writes conn and hold, so it may read them without the lock.
	if t.openErr != nil || t.conn != nil {
		return t.conn, t.openErr
	}
	if t.hold == nil {
		if err := t.takeSlot(ctx); err != nil {
			return nil, t.failOpening(err)
		}
	}
	conn, err := t.takeConn()
	if err != nil {
		return nil, t.failOpening(err)
	}
	if !t.unlessEnded(func() { t.conn = conn }) {
		conn.Close()
		return nil, t.failOpening(context.Cause(t.ctx))
	}
	return conn, nil
}

func (t *HandlerTx) takeConn() (Tx, error) {
	if t.inherited != nil {
		return t.inherited.conn, nil
	}
	t.beginCall(connecting)
	defer t.endCall()
	return t.share.db.Begin(t.ctx, t.share.opts)
}

func (t *HandlerTx) takeSlot(ctx context.Context) error {
	if t.setup.OnWait != nil {
		t.setup.OnWait(true)
		defer t.setup.OnWait(false)
	}
	// The handler may have given its statement a context that does not end with the run.
	if ctx.Done() != t.ctx.Done() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(t.ctx, cancel)()
	}
	user := t.share.usual
	if t.setup.Patient {
		user = t.share.patient
	}
	hold, err := user.Take(ctx, t)
	if err != nil {
		return err
	}
	if !t.unlessEnded(func() { t.hold = hold }) {
		hold.Release()
		if t.inherited != nil {
			t.inherited.conn.Close()
		}
		return context.Cause(t.ctx)
	}
	t.share.keepWatching()
	return nil
}

// unlessEnded calls fn under the lock, and reports false instead if the transaction has ended.
func (t *HandlerTx) unlessEnded(fn func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.ended {
		fn()
	}
	return !t.ended
}

// Commit ends the handler's use of the transaction, sends Last, and commits.
func (t *HandlerTx) Commit() (err error) {
	defer func() {
		if err != nil && t.OnCommitError != nil {
			t.OnCommitError(err)
		}
	}()
	t.lent.end()
	conn, err := t.Open(t.ctx)
	if err != nil {
		return err
	}
	if passed, err := t.commitByPassing(conn); passed || err != nil {
		return err
	}
	t.beginCall(ownCall)
	defer t.endCall()
	return CommitReplicated(t.ctx, conn, t.share.schema, t.Last...)
}

// end reports false if the transaction had ended before.
func (t *HandlerTx) end() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	first := !t.ended
	t.ended = true
	return first
}

// Close rolls back unless Commit succeeded, gives up the connection, and ends the
// handler's context. It reports whether the connection was lost.
func (t *HandlerTx) Close() (lost bool) {
	t.lent.end()
	if !t.end() {
		return true
	}
	if t.conn != nil {
		lost = t.conn.Close()
	}
	if t.hold != nil {
		t.hold.Release()
	}
	t.cancel(nil)
	return lost
}

// Cancel ends the handler's context.
func (t *HandlerTx) Cancel(cause error) { t.cancel(cause) }

// Revoke is Cancel that also takes the connection back, whatever the handler is doing.
func (t *HandlerTx) Revoke(cause error) {
	t.cancel(cause)
	if !t.end() {
		return
	}
	if t.conn != nil {
		t.conn.abort()
	}
	switch {
	case t.hold == nil:
	case errors.Is(cause, ErrGaveWay):
		t.hold.Release()
	default:
		t.hold.ReleaseHung()
	}
	if t.conn != nil {
		go terminate(t.share.db, t.mark)
	}
}

// Deferred is an outbox.Tx that saves its statements for the round trip of COMMIT.
// An error of theirs is then COMMIT's.
type Deferred []*Statement

// Exec saves a statement.
func (d *Deferred) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	*d = append(*d, &Statement{SQL: sql, Args: args})
	return pgconn.CommandTag{}, nil
}

// Commit only marks it as a transaction.
func (*Deferred) Commit(context.Context) error { return errors.ErrUnsupported }
