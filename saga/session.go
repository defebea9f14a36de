package saga

import (
	"context"
	"errors"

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
	savepoint
}

func (s *session) queue(sql string, args ...any) *pgx.QueuedQuery {
	s.release()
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
	q.release()
	q.batch.Queue(sql, args...)
	return pgconn.CommandTag{}, nil
}

func (queued) Commit(context.Context) error { return errors.ErrUnsupported }
