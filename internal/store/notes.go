package store

import (
	"context"
	"crypto/rand"

	"github.com/millrace-go/millrace/internal/pg"
)

var process = rand.Text()

// Note records that this process is about to handle the events. It returns those
// that another process began and never finished.
func (q Queue) Note(ctx context.Context, ids []string) (map[string]bool, error) {
	suspects := map[string]bool{}
	b := q.Schema.Begin()
	b.Queue(`INSERT INTO {schema}.inbox_probation AS p (consumer, handler, event_id, process)
		SELECT $1, $2, id, $4 FROM unnest($3::text[]) id ORDER BY id
		ON CONFLICT (event_id, consumer, handler) DO UPDATE SET noted_at = now()
		RETURNING event_id, p.process <> $4`, q.Name, q.Handler, ids, process,
	).Each(func(row pg.Row) error {
		var id string
		var other bool
		err := row.Scan(&id, &other)
		suspects[id] = other
		return err
	})
	return suspects, b.Commit(ctx, q.DB)
}

// Clear takes back notes of events that the process has survived.
func (q Queue) Clear(ctx context.Context, ids []string) error {
	b := q.Schema.Begin()
	b.Queue(`DELETE FROM {schema}.inbox_probation WHERE event_id = ANY($3::text[]) AND consumer = $1 AND handler = $2`, q.Name, q.Handler, ids)
	return b.Commit(ctx, q.DB)
}

// forgetOldNotes drops the notes of messages that never came back.
func forgetOldNotes(b *pg.Batch) {
	b.Queue(`DELETE FROM {schema}.inbox_probation WHERE noted_at < now() - interval '1 day'`)
}
