package saga

import (
	"context"

	"github.com/jackc/pgx/v5"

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
	s.endUserWork()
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
	s.endUserWork()
	last := pg.AtCommit(s.tx)
	for _, queued := range s.batch.QueuedQueries {
		*last = append(*last, &pg.Statement{SQL: queued.SQL, Args: queued.Arguments})
	}
	return outbox.Writer{Schema: string(s.schema)}.Add(ctx, last, s.events...)
}
