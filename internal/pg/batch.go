package pg

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Batch is a transaction of Millrace's own. On pgx it takes one round trip, so a
// process that is paused or cut off does not leave it open, holding locks.
type Batch struct {
	schema     Schema
	opts       pgx.TxOptions
	statements []*Statement
}

// Millrace's tables swing between empty and huge faster than statistics follow,
// and a plan cached while one is empty would scan it whole when it is not. Every
// statement is written for an index, so the planner is held to that.
var pinPlans = &Statement{SQL: `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true), ` + idleLimit + `, ` + Durable}

// idleLimit is for database/sql, where a batch takes a round trip for each statement. It has
// the server release the locks of a process that is paused or cut off between two of them.
const idleLimit = `set_config('idle_in_transaction_session_timeout', '5s', true)`

// Durable is a condition that is always true, and makes its transaction's commit wait
// for the disk even where synchronous_commit is off. What follows a commit, such as an
// ack to the broker, is not taken back by a crash, so the commit must not be either.
const Durable = `(CASE WHEN current_setting('synchronous_commit') = 'off'
	THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END)`

// Begin starts a batch in which each statement has a snapshot of its own,
// whatever the database's default isolation.
func (s Schema) Begin() *Batch {
	return &Batch{s, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, []*Statement{pinPlans}}
}

// Snapshot starts a read-only batch whose statements share one snapshot.
func (s Schema) Snapshot() *Batch {
	return &Batch{s, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, []*Statement{pinPlans}}
}

// Queue adds a statement, in which {schema} stands for the schema.
func (b *Batch) Queue(sql string, args ...any) *Statement {
	s := &Statement{SQL: b.schema.SQL(sql), Args: args}
	b.statements = append(b.statements, s)
	return s
}

// Statements returns the batch, to be sent in a transaction that is already open.
func (b *Batch) Statements() []*Statement { return b.statements }

// Commit sends the batch and reads its results.
func (b *Batch) Commit(ctx context.Context, db DB) error {
	return b.commit(ctx, db, func() bool { return false })
}

func (b *Batch) commit(ctx context.Context, db DB, confirm func() bool) error {
	begin := func(ctx context.Context) (Tx, error) { return db.Begin(ctx, b.opts) }
	return withDeadline(ctx, db, begin, func(ctx context.Context, tx Tx) error {
		if err := tx.Commit(ctx, b.statements...); err != nil || !confirm() {
			return err
		}
		return tx.Confirm(ctx, b.schema)
	})
}
