package outbox

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// Writer stores events in the caller's transaction. The zero value is ready to
// use, and safe for concurrent use.
type Writer struct {
	// Schema is the PostgreSQL schema. If empty, it is the service's in a context that
	// comes from package service, and otherwise millrace.DefaultSchema.
	Schema string
}

func (w Writer) schema(ctx context.Context) (pg.Schema, error) {
	if w.Schema == "" {
		return parseSchema(cause.Schema(ctx))
	}
	return parseSchema(w.Schema)
}

// statementBytes keeps a statement far below PostgreSQL's limit of 1 GB.
const statementBytes = 64 << 20

// Add stores events in tx, in order. They exist if and only if tx commits. Up to
// 64 MB of events take one round trip, and no events take none. If one event is
// invalid, none is stored.
func (w Writer) Add(ctx context.Context, tx Tx, events ...Event) (err error) {
	schema, err := w.schema(ctx)
	if err != nil {
		return err
	}
	from := cause.From(ctx)
	rows := make([]row, len(events))
	for i := range events {
		if rows[i], err = events[i].row(from); err != nil {
			return fmt.Errorf("outbox: %w: event %d of %d, on topic %.80q: %w", ErrInvalidEvent, i+1, len(events), events[i].Topic, err)
		}
	}
	ctx, span := traceAdd(ctx, events, rows)
	defer func() { telemetry.End(span, err) }()
	for len(rows) > 0 {
		n := 0
		for size := 0; n < len(rows) && size < statementBytes; n++ {
			r := &rows[n]
			size += len(r.id) + len(r.topic) + len(r.key) + len(r.headers) + len(r.payload)
		}
		statement, args := insert(tx, rows[:n])
		if _, err := tx.Exec(ctx, schema.SQL(statement), args...); err != nil {
			return fmt.Errorf("outbox: add events on topic %q: %w", rows[0].topic, pg.Explain(err))
		}
		rows = rows[n:]
	}
	eventlog.Written(schema).Raise()
	return nil
}

// Cancel takes back the delayed event with this id when tx commits. It reports
// false if there is none, as when the event has already fallen due.
func (w Writer) Cancel(ctx context.Context, tx Tx, id string) (bool, error) {
	schema, err := w.schema(ctx)
	if err != nil || !pg.IsText(id) {
		return false, err
	}
	tag, err := tx.Exec(ctx, schema.SQL(`SELECT WHERE {schema}.cancel($1)`), id)
	if err != nil {
		return false, fmt.Errorf("outbox: cancel event %q: %w", id, pg.Explain(err))
	}
	return tag.RowsAffected() > 0, nil
}
