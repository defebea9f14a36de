package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-go/millrace/internal/slots"
)

// These are the causes with which the watch below revokes a [HandlerTx].
var (
	// ErrGaveWay means that the transaction kept others from a connection.
	ErrGaveWay = errors.New("the transaction gave up its connection to others, since it was waiting for a lock or had the pool's last one")
	// ErrSilent means that the connection has stopped answering.
	ErrSilent = errors.New("the database did not answer")
)

const (
	watchEvery = 250 * time.Millisecond
	// maxLockWait is how long a transaction may wait for a lock while others wait for a
	// connection. PostgreSQL looks for a deadlock after a second by default.
	maxLockWait = time.Second
	// suspectCall is how long a call goes unanswered before the server is asked about it.
	suspectCall = 10 * time.Second
)

// call is a wait for the database.
type call struct {
	kind  callKind
	since time.Time
	// carries is set if the call has another transaction's COMMIT.
	carries *handover
}

type callKind int

const (
	// handlersCall is a statement of the handler's, which may take any time.
	handlersCall callKind = iota
	// ownCall is a statement of Millrace's.
	ownCall
	// connecting is the wait for the pool.
	connecting
)

func (t *HandlerTx) beginCall(kind callKind) { t.call.Store(&call{kind: kind, since: time.Now()}) }
func (t *HandlerTx) endCall()                { t.call.Store(nil) }

// keepWatching has watch called for as long as any slot is held.
func (s *sharing) keepWatching() {
	if !s.watching.Load() && s.watching.CompareAndSwap(false, true) {
		time.AfterFunc(watchEvery, s.watch)
	}
}

// watch revokes the transactions that hold a connection to no purpose. One timer for the
// pool does this, so that a transaction that goes well pays for no timer of its own.
func (s *sharing) watch() {
	s.watching.Store(false)
	holds, loan, contended := s.slots.Holds()
	if len(holds) == 0 {
		return
	}
	s.keepWatching()
	var suspects []*slots.Hold[*HandlerTx]
	for _, hold := range holds {
		t, age := hold.Owner, time.Since(hold.Since)
		t.noticeDriverCall()
		call := t.call.Load()
		if call != nil && age > maxAnswerWait {
			call.carries.answer(context.DeadlineExceeded)
		}
		switch {
		case hold == loan && age > slots.MaxLoan:
			t.Revoke(ErrGaveWay)
		case call != nil && call.kind != handlersCall && time.Since(call.since) > Stalled:
			t.revokeSilent()
		case contended && age > maxLockWait, unansweredFor(hold) > suspectCall:
			suspects = append(suspects, hold)
		}
	}
	if len(suspects) > 0 && s.asking.CompareAndSwap(false, true) {
		defer s.asking.Store(false)
		askAbout(suspects, contended)
	}
}

// unansweredFor returns how long a transaction has been waiting for the server.
func unansweredFor(hold *slots.Hold[*HandlerTx]) time.Duration {
	call := hold.Owner.call.Load()
	if call == nil || call.kind == connecting {
		return 0
	}
	return time.Since(call.since)
}

// noticeDriverCall records a call for as long as database/sql's driver stays in the one that
// it is in, if any. A handler's statements on a *sql.Tx cannot be seen in any other way.
func (t *HandlerTx) noticeDriverCall() {
	t.mu.Lock()
	conn, onStd := t.conn.(*stdTx)
	t.mu.Unlock()
	noticed := &call{kind: handlersCall, since: time.Now()}
	if !onStd || !t.call.CompareAndSwap(nil, noticed) {
		return
	}
	go func() {
		conn.awaitDriver()
		t.call.CompareAndSwap(noticed, nil)
	}()
}

// watchedBatch records the waits for a batch, which pgx makes only when results are read.
type watchedBatch struct {
	pgx.BatchResults
	tx *HandlerTx
}

func (b watchedBatch) Exec() (pgconn.CommandTag, error) {
	b.tx.beginCall(handlersCall)
	defer b.tx.endCall()
	return b.BatchResults.Exec()
}

func (b watchedBatch) Query() (pgx.Rows, error) {
	b.tx.beginCall(handlersCall)
	defer b.tx.endCall()
	return b.BatchResults.Query()
}

func (b watchedBatch) QueryRow() pgx.Row {
	b.tx.beginCall(handlersCall)
	defer b.tx.endCall()
	return b.BatchResults.QueryRow()
}

func (b watchedBatch) Close() error {
	b.tx.beginCall(handlersCall)
	defer b.tx.endCall()
	return b.BatchResults.Close()
}

func (t *HandlerTx) revokeSilent() {
	t.share.db.Reset()
	t.Revoke(ErrSilent)
}

// markedLocks has the process and the mark of every transaction whose mark is in $1.
const markedLocks = `(SELECT pid, mark FROM pg_locks, LATERAL (SELECT classid::bigint << 32 | objid::bigint AS mark) m
	WHERE locktype = 'advisory' AND objsubid = 1 AND mark = ANY($1::bigint[])) marked`

// serverState is what the server says of a transaction.
type serverState struct{ blocked, idle bool }

// askAbout revokes the transactions that the server shows to be blocked or cut off.
func askAbout(suspects []*slots.Hold[*HandlerTx], contended bool) {
	marks := make([]int64, len(suspects))
	unanswered := make([]time.Duration, len(suspects))
	for i, hold := range suspects {
		marks[i], unanswered[i] = hold.Owner.mark, unansweredFor(hold)
	}
	states := map[int64]serverState{}
	ask := &Statement{SQL: `SELECT mark,
			pid IN (SELECT pid FROM pg_locks WHERE NOT granted AND waitstart < now() - $2::interval),
			pid IN (SELECT pid FROM pg_stat_activity WHERE starts_with(state, 'idle') AND state_change < now() - $3::interval)
		FROM ` + markedLocks, Args: []any{marks, maxLockWait, suspectCall}}
	ask.Each(func(row Row) error {
		var mark int64
		var state serverState
		err := row.Scan(&mark, &state.blocked, &state.idle)
		states[mark] = state
		return err
	})
	ctx, cancel := context.WithTimeout(context.Background(), suspectCall)
	defer cancel()
	if Query(ctx, suspects[0].Owner.share.db, ask) != nil {
		return // the next watch asks again
	}
	for i, hold := range suspects {
		t := hold.Owner
		state, present := states[t.mark]
		waited := min(unanswered[i], unansweredFor(hold))
		cutOff := !present || state.idle
		// A first statement is prepared before the mark is set, and waits there if its table is locked.
		blocked := state.blocked || !present && waited > maxLockWait
		switch {
		case cutOff && waited > suspectCall:
			t.revokeSilent()
		case blocked && contended:
			t.Revoke(ErrGaveWay)
		}
	}
}

// terminate ends a revoked transaction on the server, which does not notice that a client
// has left while it runs a statement or waits for a lock.
func terminate(db DB, mark int64) {
	_ = Query(context.Background(), db, &Statement{SQL: `SELECT pg_terminate_backend(pid) FROM ` + markedLocks, Args: []any{[]int64{mark}}})
}
