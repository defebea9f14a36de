package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Batch is a transaction of Millrace's own that takes one round trip. A process
// that is paused or cut off therefore never leaves it open, holding locks.
type Batch struct {
	schema Schema
	batch  pgx.Batch
}

// Millrace's tables swing between empty and huge faster than statistics follow,
// and a plan cached while one is empty would scan it whole when it is not. Every
// statement is written for an index, so the planner is held to that.
const pinPlans = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true)`

// Begin starts a batch in which each statement has a snapshot of its own,
// whatever the database's default isolation.
func (s Schema) Begin() *Batch { return s.begin("BEGIN ISOLATION LEVEL READ COMMITTED") }

// Snapshot starts a read-only batch whose statements share one snapshot.
func (s Schema) Snapshot() *Batch { return s.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") }

func (s Schema) begin(statement string) *Batch {
	b := &Batch{schema: s}
	b.batch.Queue(statement)
	b.batch.Queue(pinPlans)
	return b
}

// Queue adds a statement, in which {schema} stands for the schema.
func (b *Batch) Queue(statement string, args ...any) Queued {
	return Queued{b.batch.Queue(b.schema.SQL(statement), args...)}
}

// Stalled is when a connection that does not answer is given up as dead.
const Stalled = 30 * time.Second

// Commit sends the batch and reads its results.
func (b *Batch) Commit(ctx context.Context, pool *pgxpool.Pool) error {
	ctx, cancel := context.WithTimeout(ctx, Stalled)
	defer cancel()
	b.batch.Queue("COMMIT")
	return Explain(pool.SendBatch(ctx, &b.batch).Close())
}

// Queued is a statement whose result is read at [Batch.Commit].
type Queued struct{ *pgx.QueuedQuery }

// Scan reads the statement's one row into dest.
func (q Queued) Scan(dest ...any) {
	q.QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
}

// Each calls read for each of the statement's rows.
func (q Queued) Each(read func(row pgx.Rows) error) {
	q.Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := read(rows); err != nil {
				return err
			}
		}
		return nil
	})
}

// Count stores the number of rows that the statement changed.
func (q Queued) Count(n *int64) {
	q.Exec(func(tag pgconn.CommandTag) error {
		*n = tag.RowsAffected()
		return nil
	})
}
