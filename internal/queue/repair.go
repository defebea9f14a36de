package queue

import (
	"context"

	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
)

// A Repair is what a person does with the dead letters of the given seqs.
type Repair func(b *pg.Batch, seqs []int64, changed *int64)

const chosen = `due_at IS NULL AND seq = ANY($1::bigint[])`

// Retry gives dead letters a new set of attempts, and vouches for them.
func Retry(b *pg.Batch, seqs []int64, changed *int64) {
	b.Queue(`UPDATE {schema}.inbox SET due_at = now(), attempts = 0, vouched = true WHERE `+chosen, seqs).Count(changed)
}

// Discard deletes dead letters and claims them, or a repeat would run out of order.
func Discard(b *pg.Batch, seqs []int64, changed *int64) {
	b.Queue(`WITH gone AS (DELETE FROM {schema}.inbox WHERE `+chosen+` RETURNING consumer, handler, event_id, event_time, retention),
		claimed AS (`+claims.Insert("(SELECT consumer, handler, event_id, event_time FROM gone)", "(SELECT max(retention) FROM gone)")+`)
		SELECT count(*) FROM gone`, seqs).Scan(changed)
}

// Apply repairs those of the seqs that are still dead letters, given their lanes.
func (repair Repair) Apply(ctx context.Context, db pg.DB, schema pg.Schema, lanes []Lane, seqs []int64) (changed int64, err error) {
	b := schema.Begin()
	lock(b, lanes)
	repair(b, seqs, &changed)
	refresh(b, lanes)
	if err := b.Commit(ctx, db); err != nil {
		return 0, err
	}
	return changed, nil
}
