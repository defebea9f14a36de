package saga

import (
	"context"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
)

// session gathers statements for a handler's transaction, and sends them only when
// it must, so that they share round trips.
type session struct {
	tx      *pg.HandlerTx
	schema  pg.Schema
	pending []*pg.Statement
	events  []outbox.Event
	savepoint
}

// queue adds a statement on Millrace's tables.
func (s *session) queue(statement *pg.Statement) {
	s.endUserWork()
	s.pending = append(s.pending, statement)
}

// control adds a statement about the transaction itself.
func (s *session) control(sql string, args ...any) {
	s.pending = append(s.pending, &pg.Statement{SQL: sql, Args: args})
}

func (s *session) flush(ctx context.Context) error {
	if len(s.pending) == 0 {
		return nil
	}
	pending := s.pending
	s.pending = nil
	return pg.Explain(s.tx.Send(ctx, pending...))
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
	s.tx.Last = append(s.tx.Last, s.pending...)
	return outbox.Writer{Schema: string(s.schema)}.Add(ctx, &s.tx.Last, s.events...)
}

func statement(schema pg.Schema, sql string, args ...any) *pg.Statement {
	return &pg.Statement{SQL: schema.SQL(sql), Args: args}
}
