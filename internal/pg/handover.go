package pg

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A handover is a connection that goes from a transaction that is ready to commit straight
// to one that is waiting to open. The second sends COMMIT AND CHAIN, which ends the first and
// begins itself, ahead of its own first statement. Each still has a transaction to itself, for one round trip less.
//
// PostgreSQL answers the whole round trip at once. So if the second one's statement is slow
// or its connection breaks, the first learns nothing, and must ask whether it has committed.
type handover struct {
	conn *pgxTx
	last []*Statement
	// result has room for the one answer that counts.
	result chan error
}

const (
	// maxPassedFor is how long a connection is passed on. The pool then gets its chance to
	// retire it, and a pooler to give its server to another client.
	maxPassedFor = 100 * time.Millisecond
	// Only a handler that holds connections for less than quickHold is passed one.
	quickHold = 50 * time.Millisecond
	// Connections are passed on for spareFor after the pool was seen to have one to spare.
	// That outlasts a look-up's use of the spare one.
	spareFor = 10 * time.Millisecond
	// maxAnswerWait is how long a transaction waits to hear of its COMMIT, before the
	// pool's watch tells it that no answer has come.
	maxAnswerWait = time.Second
)

var errNotSent = errors.New("it was not sent")

// answer reports on the COMMIT, unless that has been done. The handover may be nil.
func (h *handover) answer(err error) {
	if h == nil {
		return
	}
	select {
	case h.result <- err:
	default:
	}
}

// commitByPassing commits by a handover, if a transaction is waiting that can take one.
func (t *HandlerTx) commitByPassing(opened Tx) (passed bool, err error) {
	conn, _ := opened.(*pgxTx)
	if !t.mayPass(conn) {
		return false, nil
	}
	if err := conn.checkCommit(t.ctx, t.Last); err != nil {
		return false, err
	}
	h := &handover{conn: conn, last: t.Last, result: make(chan error, 1)}
	t.unlessEnded(func() {
		passed = t.hold.Pass(func(next *HandlerTx, usualHold time.Duration) bool {
			// Other SQL would have to be prepared, and that would be inside this transaction.
			if usualHold > t.share.quickHold || !slices.Equal(next.firstSQL, t.firstSQL) {
				return false
			}
			next.inherited = h
			return true
		})
		if passed {
			t.conn, t.hold = nil, nil
		}
	})
	if !passed {
		return false, nil
	}
	return true, h.await()
}

func (t *HandlerTx) mayPass(conn *pgxTx) bool {
	pool := t.share.passesTo
	if pool == nil || !t.setup.MayPass || t.firstSQL == nil || time.Since(conn.acquired) > t.share.maxPassedFor {
		return false
	}
	// The pool's other users get a turn only when a connection goes back to it.
	now := time.Since(processStart)
	if now < time.Duration(t.share.spareUntil.Load())-spareFor/2 {
		return true
	}
	if stat := pool.Stat(); stat.AcquiredConns() < stat.MaxConns() {
		t.share.spareUntil.Store(int64(now + spareFor))
	}
	return now < time.Duration(t.share.spareUntil.Load())
}

var processStart = time.Now()

// await returns the COMMIT's error, which wraps [ErrUnanswered] unless the server refused it.
func (h *handover) await() error {
	err := <-h.result
	_, early := errors.AsType[pgx.ErrPreprocessingBatch](err)
	if err == nil || State(err) != "" && !early && !Unavailable(err) {
		return err
	}
	return fmt.Errorf("%w: %v", ErrUnanswered, err) //nolint:errorlint // the cause is another transaction's, and must not pass for this one's
}

// ErrUnanswered means that it is not known whether a transaction has committed.
var ErrUnanswered = errors.New("COMMIT got no answer")
