package store

import (
	"context"

	"github.com/millrace-go/millrace/internal/discards"
	"github.com/millrace-go/millrace/internal/pg"
)

// A Repair is what a person does with dead letters. Its args are those of the condition chosen.
type Repair func(b *pg.Batch, args []any, changed *int64)

// chosen holds for the rows that the DeadRefs name. It finds them by the primary key.
const chosen = `due_at IS NULL AND ctid = ANY(ARRAY(
	SELECT m.ctid FROM unnest($1::bytea[], $2::bigint[], $3::bigint[]) ref(lane, seq, failed),
		LATERAL (SELECT ctid, failed_at FROM {schema}.inbox WHERE lane = ref.lane AND seq = ref.seq OFFSET 0) m
	WHERE ` + failedMicros + ` = ref.failed))`

// Retry gives dead letters a new set of attempts, and marks them as known not to have run before.
func Retry(b *pg.Batch, args []any, changed *int64) {
	b.Queue(`UPDATE {schema}.inbox SET due_at = now(), attempts = 0, vouched = true WHERE `+chosen, args...).Count(changed)
}

// Discard deletes dead letters and claims them, or a repeat would run out of order. It records
// who did so, for as long as the claims are kept.
func Discard(by string) Repair {
	return func(b *pg.Batch, args []any, changed *int64) {
		expires := expiry("event_time", "position", "retention")
		discards.Prune(b)
		b.Queue(`WITH gone AS (
				DELETE FROM {schema}.inbox WHERE `+chosen+`
				RETURNING consumer, handler, topic, key, error, event_id, event_time, fingerprint, position, retention
			), claimed AS (
				`+insertClaims+`SELECT consumer, handler, event_id, event_time, fingerprint, position, `+expires+`
				FROM gone ON CONFLICT DO NOTHING
			), recorded AS (
				`+discards.Insert(`SELECT consumer, handler, topic, event_id, key, error, `+expires+` FROM gone`, "$4")+`
			) SELECT count(*) FROM gone`, append(args, pg.Text(by))...).Scan(changed)
	}
}

// Apply repairs, in one transaction, those of the dead letters that nobody has repaired meanwhile.
func (repair Repair) Apply(ctx context.Context, db pg.DB, schema pg.Schema, refs []DeadRef) (int, error) {
	var lanes []Lane
	var seqs, failedAt []int64
	for _, ref := range refs {
		lanes = append(lanes, ref.Lane)
		seqs = append(seqs, ref.Seq)
		failedAt = append(failedAt, ref.FailedAt)
	}
	var changed int64
	b := schema.Begin()
	lock(b, lanes)
	repair(b, []any{array(lanes), seqs, failedAt}, &changed)
	refresh(b, lanes)
	if err := b.Commit(ctx, db); err != nil {
		return 0, err
	}
	return int(changed), nil
}
