package outbox

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/telemetry"
)

// Writer stores events in the caller's transaction. The zero value is ready to
// use, and safe for concurrent use.
type Writer struct {
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
}

// statementBytes keeps a statement far below PostgreSQL's limit of 1 GB.
const statementBytes = 64 << 20

// Add stores events in tx, in order. They exist if and only if tx commits. Up to
// 64 MB of events take one round trip, and no events take none. If one event is
// invalid, none is stored.
func (w Writer) Add(ctx context.Context, tx Tx, events ...Event) (err error) {
	schema, err := w.schema()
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
		statement, args := insert(rows[:n])
		if _, err := tx.Exec(ctx, schema.SQL(statement), args...); err != nil {
			return fmt.Errorf("outbox: add events on topic %q: %w", rows[0].topic, pg.Explain(err))
		}
		rows = rows[n:]
	}
	written(schema).Raise()
	return nil
}

// Cancel takes back the delayed event with this id when tx commits. It reports
// false if there is none, as when the event has already fallen due.
func (w Writer) Cancel(ctx context.Context, tx Tx, id string) (bool, error) {
	schema, err := w.schema()
	if err != nil || !pg.IsText(id) {
		return false, err
	}
	tag, err := tx.Exec(ctx, schema.SQL(`SELECT WHERE {schema}.cancel($1)`), id)
	if err != nil {
		return false, fmt.Errorf("outbox: cancel event %q: %w", id, pg.Explain(err))
	}
	return tag.RowsAffected() > 0, nil
}

func (w Writer) schema() (pg.Schema, error) {
	schema, err := pg.ParseSchema(w.Schema)
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	return schema, nil
}

func insert(rows []row) (statement string, args []any) {
	if r := rows[0]; len(rows) == 1 && !r.delayed() {
		return insertOne, []any{r.id, r.topic, r.key, r.headers, r.payload}
	}
	n := len(rows)
	ids, topics, keys := make([]string, n), make([]string, n), make([]string, n)
	headers, payloads := make([][]byte, n), make([][]byte, n)
	times, delays := make([]*time.Time, n), make([]int64, n)
	statement = insertMany
	for i := range rows {
		r := &rows[i]
		ids[i], topics[i], keys[i], headers[i], payloads[i] = r.id, r.topic, r.key, r.headers, r.payload
		if r.delayed() {
			statement = insertDelayed
			if delays[i] = max(r.delay.Microseconds(), 1); r.delay == 0 {
				times[i] = &r.deliverAt
			}
		}
	}
	args = []any{ids, topics, keys, headers, payloads}
	if statement == insertDelayed {
		args = append(args, times, delays)
	}
	return statement, args
}

const (
	intoLog = `INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload) `
	nextSeq = `{schema}.outbox_next((SELECT {schema}.outbox_begin()))`
	arrays  = `$1::text[], $2::text[], $3::text[], $4::bytea[], $5::bytea[]`

	insertOne = intoLog + `VALUES ({schema}.outbox_next({schema}.outbox_begin()), $1, $2, nullif($3, ''), $4, $5)`

	insertMany = intoLog + `SELECT ` + nextSeq + `, id, topic, nullif(key, ''), headers, payload
		FROM unnest(` + arrays + `) WITH ORDINALITY e(id, topic, key, headers, payload, n) ORDER BY n`

	insertDelayed = `WITH e AS (
			SELECT * FROM unnest(` + arrays + `, $6::timestamptz[], $7::bigint[])
			WITH ORDINALITY e(id, topic, key, headers, payload, deliver_at, delay, n)
		), later AS (
			INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload)
			SELECT coalesce(deliver_at, statement_timestamp() + delay * interval '1 microsecond'), id, topic, nullif(key, ''), headers, payload
			FROM e WHERE delay > 0 ORDER BY n
		) ` + intoLog + `SELECT ` + nextSeq + `, id, topic, nullif(key, ''), headers, payload FROM e WHERE delay = 0 ORDER BY n`
)
