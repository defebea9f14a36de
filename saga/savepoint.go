package saga

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pg"
)

// savepoint lets a session roll back one call of the user's code and keep the rest of
// the transaction. A savepoint for each call costs a round trip, so calls share one
// until a call fails.
type savepoint struct {
	// open means that the savepoint is set or queued, with no statement of ours after it.
	open bool
	// holdsWork means that a call has succeeded since the savepoint was set.
	holdsWork bool
	// perCall gives each call a savepoint of its own.
	perCall bool
	// failed means that a call has failed in this session.
	failed bool
	// timeout is the statement_timeout in force, or zero if a rollback may have changed it.
	timeout time.Duration
	// timeoutSet means that statement_timeout must be reset before a statement of ours.
	timeoutSet bool
}

var (
	errSwallowed = errors.New("a statement failed and its error was not returned")
	errRerun     = errors.New("it was rolled back with earlier work in its transaction, and is run again")
)

// work runs pass, which calls guard and must be able to start over. If a failed call
// rolls back earlier calls, pass runs once more with a savepoint for each call.
//
// Failures tend to come in runs. lastFailed remembers whether the previous session had
// one, in which case this session starts with a savepoint for each call.
func (s *session) work(lastFailed *atomic.Bool, pass func() error) error {
	s.perCall = lastFailed.Load()
	err := pass()
	if errors.Is(err, errRerun) {
		s.events = nil
		err = pass()
	}
	lastFailed.Store(s.failed)
	return err
}

// guard runs fn, and rolls back its writes if it fails. An outage, a conflict or a
// shutdown is not fn's failure. It is returned as fatal, for the middleware to handle.
//
// The timeout, unless it is zero, limits each of fn's statements. The server enforces
// it, because pgx closes a connection whose context ends.
func (s *session) guard(ctx context.Context, timeout time.Duration, fn func(tx any) error) (failure, fatal error) {
	if s.perCall && s.holdsWork {
		s.releaseSavepoint()
	}
	s.beginUserWork(timeout)
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	tx, err := s.tx.Lend(ctx)
	if err != nil {
		return nil, err
	}

	failure = fn(tx)
	if failure == nil && !s.usable(ctx, tx) {
		failure = errSwallowed
	}
	switch {
	case failure == nil:
		s.holdsWork = true
		return nil, nil
	case pg.Conflict(failure) || pg.Unavailable(failure) || ctx.Err() != nil:
		return nil, failure
	}

	s.control("ROLLBACK TO millrace_saga")
	if err := s.flush(ctx); err != nil {
		return nil, errors.Join(err, failure)
	}
	s.perCall, s.failed = true, true
	s.timeout = 0
	if s.holdsWork {
		s.holdsWork = false
		return nil, errRerun
	}
	return failure, nil
}

// usable reports false if a statement has failed. database/sql has to ask the server.
func (s *session) usable(ctx context.Context, lent any) bool {
	if tx, ok := lent.(pgx.Tx); ok {
		return tx.Conn().PgConn().TxStatus() == 'T'
	}
	s.control("SELECT")
	return s.flush(ctx) == nil
}

// beginUserWork queues what guard needs. Calling it ahead of a flush spares guard a round trip.
func (s *session) beginUserWork(timeout time.Duration) {
	if !s.open {
		s.control("SAVEPOINT millrace_saga")
		s.open = true
	}
	if timeout != s.timeout {
		s.control(`SELECT set_config('statement_timeout', $1::bigint::text, true)`, min(timeout.Milliseconds(), math.MaxInt32))
		s.timeout, s.timeoutSet = timeout, true
	}
}

func (s *session) releaseSavepoint() {
	if s.open {
		s.control("RELEASE millrace_saga")
		s.open, s.holdsWork = false, false
	}
}

// endUserWork keeps what the user's code has written, ahead of a statement of ours.
func (s *session) endUserWork() {
	s.releaseSavepoint()
	if s.timeoutSet {
		s.control(`SET LOCAL statement_timeout TO DEFAULT`)
		s.timeout, s.timeoutSet = 0, false
	}
}
