package saga

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

// session gathers statements for a handler's transaction, and sends them only when
// it must, so that they share round trips.
type session struct {
	tx     pgx.Tx
	schema pg.Schema
	batch  pgx.Batch
	events []outbox.Event
	// armed: the savepoint is set or queued, with nothing of ours after it.
	armed bool
}

func (s *session) queue(sql string, args ...any) *pgx.QueuedQuery {
	s.disarm()
	return s.batch.Queue(s.schema.SQL(sql), args...)
}

func (s *session) flush(ctx context.Context) error {
	if s.batch.Len() == 0 {
		return nil
	}
	batch := s.batch
	s.batch = pgx.Batch{}
	return pg.Explain(s.tx.SendBatch(ctx, &batch).Close())
}

func (s *session) arm() {
	if !s.armed {
		s.queue("SAVEPOINT millrace_saga")
		s.armed = true
	}
}

func (s *session) disarm() {
	if s.armed {
		s.armed = false
		s.queue("RELEASE millrace_saga")
	}
}

var errSwallowed = errors.New("a statement failed and its error was not returned")

// guard runs fn, and rolls back its writes alone if it fails. Trouble that is not
// fn's own is fatal: the middleware knows what to do about it. The limit, if any, is
// left to the server, since a context that ends would take the connection with it.
func (s *session) guard(ctx context.Context, limit time.Duration, fn func() error) (failure, fatal error) {
	if s.arm(); limit > 0 {
		s.batch.Queue(`SELECT set_config('statement_timeout', $1::bigint::text, true)`, min(limit.Milliseconds(), math.MaxInt32))
		defer s.queue(`SET LOCAL statement_timeout TO DEFAULT`)
	}
	if err := s.flush(ctx); err != nil {
		return nil, err
	}
	if failure = fn(); failure == nil && s.tx.Conn().PgConn().TxStatus() == 'E' {
		failure = errSwallowed
	}
	switch {
	case failure == nil:
		s.disarm()
		return nil, nil
	case pg.Conflict(failure) || pg.Unavailable(failure) || ctx.Err() != nil:
		return nil, failure
	}
	if _, err := s.tx.Exec(ctx, "ROLLBACK TO millrace_saga"); err != nil {
		return nil, errors.Join(err, failure)
	}
	return failure, nil
}

// emit adds an event on behalf of the message that ctx belongs to. All go in one
// statement, so each carries its own cause.
func (s *session) emit(ctx context.Context, e outbox.Event) {
	from := cause.From(ctx)
	if e.CorrelationID == "" {
		e.CorrelationID = from.CorrelationID
	}
	e.Headers[millrace.MetaCausationID] = from.ID
	traceEvent(ctx, e)
	s.events = append(s.events, e)
}

// finish sends what is left along with COMMIT.
func (s *session) finish(ctx context.Context) error {
	if err := (outbox.Writer{Schema: string(s.schema)}).Add(ctx, queued{s}, s.events...); err != nil {
		return err
	}
	return pg.Explain(pg.SendLast(ctx, s.tx, &s.batch))
}

// queued is an outbox.Tx whose statements wait for the session's next round trip.
type queued struct{ *session }

func (q queued) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	q.disarm()
	q.batch.Queue(sql, args...)
	return pgconn.CommandTag{}, nil
}

func (queued) Commit(context.Context) error { return errors.ErrUnsupported }
