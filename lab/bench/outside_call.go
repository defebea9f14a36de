package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/middleware"
)

const (
	callMillis      = 2_000
	callConcurrency = 1_000
	// callWaves is how many times each of the concurrent handlers runs.
	callWaves = 4
	// idleAllowance is far above the gap between two statements, and far below a call.
	idleAllowance = 500 * time.Millisecond
)

// outsideCalls times a handler that waits for something else before it writes.
func outsideCalls() *side {
	settings := "Outside call: the handler waits 2 seconds and then writes, with Concurrency at 1,000. It is timed after the first " +
		"1,000 messages, and fails if a session is idle in a transaction for half a second."
	return &side{name: "a 2 s call, then a write", once: true, settings: []string{settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, standard(callWaves*callConcurrency))
		if err != nil {
			return nil, err
		}
		if err := t.produce(ctx, w, 0); err != nil {
			return nil, err
		}
		a, err := t.accounts(ctx, w)
		if err != nil {
			return nil, err
		}
		// A whole wave, or the rate would count messages whose wait was not timed.
		a.meter = t.meter(min(callConcurrency, w.events), w.events)
		call := time.Duration(min(t.size(callMillis), callMillis)) * time.Millisecond
		c := millraceConsumer("", middleware.Config{}, callConcurrency, func(once *middleware.Once, a *accounts) message.NoPublishHandlerFunc {
			return once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
				if !pause.For(ctx, call) {
					return ctx.Err()
				}
				return a.handle(ctx, tx, msg)
			})
		})
		t.background(ctx, t.forbidIdleTransactions)
		if err := c.start(ctx, t, t.pool, a); err != nil {
			return nil, err
		}
		return a.wait(ctx, t)
	}}
}

func (t *trial) forbidIdleTransactions(ctx context.Context) error {
	for pause.For(ctx, idleAllowance/2) {
		var idle int
		err := t.stack.admin.QueryRow(ctx, `SELECT count(*) FROM pg_stat_activity
			WHERE state LIKE 'idle in transaction%' AND state_change < clock_timestamp() - $1::interval`, idleAllowance).Scan(&idle)
		if err != nil {
			return err
		}
		if idle > 0 {
			return fmt.Errorf("%d sessions have been idle in a transaction for over %v", idle, idleAllowance)
		}
	}
	return nil
}
