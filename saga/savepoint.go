package saga

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// savepoint lets a session take back one piece of the user's work and keep the rest.
// A savepoint for each costs a round trip, so the pieces share one until one fails.
type savepoint struct {
	// armed: it is set or queued, with nothing of ours after it. used: it holds work
	// that has succeeded.
	armed, used bool
	// careful: each piece gets its own. setback: a piece has failed.
	careful, setback bool
	// limit is the statement_timeout, if limited. It is zero if a rollback may have changed it.
	limit   time.Duration
	limited bool
}

var (
	errSwallowed = errors.New("a statement failed and its error was not returned")
	errAgain     = errors.New("it was rolled back with other sagas' work, and is run again")
)

// work runs pass, which calls guard and must be able to start over. If a failure takes
// earlier work with it, pass runs once more, carefully. setbacks carries from one
// session to the next whether to be careful from the start.
func (s *session) work(setbacks *atomic.Bool, pass func() error) error {
	s.careful = setbacks.Load()
	err := pass()
	if errors.Is(err, errAgain) {
		s.events = nil
		err = pass()
	}
	setbacks.Store(s.setback)
	return err
}

// guard runs fn, and rolls back its writes if it fails. Trouble that is not fn's own
// is fatal: the middleware knows what to do about it. The limit, if any, is left to
// the server, since a context that ends would take the connection with it.
func (s *session) guard(ctx context.Context, limit time.Duration, fn func() error) (failure, fatal error) {
	if s.careful && s.used {
		s.disarm()
	}
	if s.arm(); limit != s.limit {
		s.batch.Queue(`SELECT set_config('statement_timeout', $1::bigint::text, true)`, min(limit.Milliseconds(), math.MaxInt32))
		s.limit, s.limited = limit, true
	}
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	if failure = fn(); failure == nil && s.tx.Conn().PgConn().TxStatus() != 'T' {
		failure = errSwallowed
	}
	switch {
	case failure == nil:
		s.used = true
		return nil, nil
	case pg.Conflict(failure) || pg.Unavailable(failure) || ctx.Err() != nil:
		return nil, failure
	}
	if _, err := s.tx.Exec(ctx, "ROLLBACK TO millrace_saga"); err != nil {
		return nil, errors.Join(err, failure)
	}
	if s.careful, s.setback, s.limit = true, true, 0; s.used {
		s.used = false
		return nil, errAgain
	}
	return failure, nil
}

func (s *session) arm() {
	if !s.armed {
		s.batch.Queue("SAVEPOINT millrace_saga")
		s.armed = true
	}
}

func (s *session) disarm() {
	if s.armed {
		s.batch.Queue("RELEASE millrace_saga")
		s.armed, s.used = false, false
	}
}

// release ends the user's work, ahead of a statement of ours.
func (s *session) release() {
	if s.disarm(); s.limited {
		s.batch.Queue(`SET LOCAL statement_timeout TO DEFAULT`)
		s.limit, s.limited = 0, false
	}
}
