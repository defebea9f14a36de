package relay

import (
	"context"

	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const releaseRows = 1000

// releaseDue moves a page of the delayed events that have fallen due into the log.
// One that a transaction is cancelling is left until that transaction has ended.
func (t *term) releaseDue(ctx context.Context) (more bool, err error) {
	var moved int64
	b := t.schema.Begin()
	t.lease.check(b)
	b.Queue(`WITH due AS (
			DELETE FROM {schema}.outbox_delayed WHERE id = ANY(ARRAY(
				SELECT id FROM (
					SELECT id, sum(size) OVER (ORDER BY deliver_at, n) - size AS before FROM (
						SELECT id, deliver_at, n, length(headers) + coalesce(length(payload), 0) AS size
						FROM {schema}.outbox_delayed WHERE deliver_at <= now()
						ORDER BY deliver_at, n LIMIT $1 FOR UPDATE SKIP LOCKED) locked
				) sized WHERE before < $2))
			RETURNING *
		) `+eventlog.InsertInto+`SELECT `+eventlog.NextSeq+`, id, topic, key, headers, payload FROM due ORDER BY deliver_at, n`, releaseRows, eventlog.PageBytes).Count(&moved)
	if err := b.Commit(ctx, t.db); err != nil || moved == 0 {
		return false, err
	}
	eventlog.Written(t.schema).Raise()
	return true, nil
}
