package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// bare is a consumer's database work and nothing else. It has no broker and no
// router, and looks for neither repeats nor held keys, so it bounds any consumer
// that runs the same statements.
type bare struct {
	settings string
	// workers is the size of the pool if zero.
	workers int
	// size is how many events a transaction has.
	size     int
	transact func(ctx context.Context, pool *pgxpool.Pool, a *accounts, numbers []int32) error
}

const (
	bareClaimInto = `INSERT INTO processed_events (consumer, handler, event_id, event_time, expires_at) `
	bareClaim     = bareClaimInto + `VALUES ($1, $2, $3, now(), now() + interval '14 days')`
	bareClaimMany = bareClaimInto + `SELECT $1, $2, unnest($3::text[]), now(), now() + interval '14 days'`
)

var bareAlone = bare{
	settings: "Bare, a transaction a message: BEGIN, a plain INSERT of Millrace's claim, the UPDATE and COMMIT in one round trip, on every connection.",
	size:     1,
	transact: func(ctx context.Context, pool *pgxpool.Pool, a *accounts, numbers []int32) error {
		n := numbers[0]
		var b pgx.Batch
		b.Queue(`BEGIN`)
		b.Queue(bareClaim, consumerName, handlerName(0), a.id(int(n)))
		b.Queue(credit, a.accounts[n], n)
		b.Queue(`COMMIT`)
		if err := pool.SendBatch(ctx, &b).Close(); err != nil {
			return err
		}
		a.count(n)
		return nil
	},
}

// bareShared's workers together hold fewer events than an end-to-end run's window,
// so one of them can always fill its transaction.
var bareShared = bareMany("Bare, shared: 4 workers, with 200 messages a transaction, one INSERT of their claims and an UPDATE for each.", 200,
	func(a *accounts, ctx context.Context, tx pgx.Tx, numbers []int32) error {
		for _, n := range numbers {
			if _, err := tx.Exec(ctx, credit, a.accounts[n], n); err != nil {
				return err
			}
			a.count(n)
		}
		return nil
	})

var bareBatch = bareMany("Bare, a statement a batch: 4 workers, with 500 messages a transaction, one INSERT of their claims and one UPDATE.",
	tunedBatchSize, (*accounts).creditAll)

func bareMany(settings string, size int, apply func(*accounts, context.Context, pgx.Tx, []int32) error) bare {
	return bare{settings: settings, workers: 4, size: size, transact: func(ctx context.Context, pool *pgxpool.Pool, a *accounts, numbers []int32) error {
		ids := make([]string, len(numbers))
		for i, n := range numbers {
			ids[i] = a.id(int(n))
		}
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, bareClaimMany, consumerName, handlerName(0), ids); err != nil {
				return err
			}
			return apply(a, ctx, tx, numbers)
		})
	}}
}

// start runs the workers, and returns the function that gives them an event. One
// worker has all of a key's events.
func (b bare) start(ctx context.Context, t *trial, pool *pgxpool.Pool, a *accounts) (deliver func(number int), err error) {
	if err := t.warm(ctx, pool); err != nil {
		return nil, err
	}
	workers := b.workers
	if workers == 0 {
		workers = int(pool.Config().MaxConns)
	}
	workerOf := func(number int) int { return int(a.accounts[number]) % workers }
	shares := make([]int, workers)
	for number := range a.events {
		shares[workerOf(number)]++
	}
	queues := make([]chan int32, workers)
	for i, share := range shares {
		queues[i] = make(chan int32, share)
		t.background(ctx, func(ctx context.Context) error { return b.work(ctx, pool, a, queues[i], share) })
	}
	return func(number int) { queues[workerOf(number)] <- int32(number) }, nil
}

func (b bare) work(ctx context.Context, pool *pgxpool.Pool, a *accounts, queue <-chan int32, events int) error {
	for left := events; left > 0; left -= b.size {
		numbers := make([]int32, min(left, b.size))
		for i := range numbers {
			select {
			case numbers[i] = <-queue:
			case <-ctx.Done():
				return nil
			}
		}
		if err := b.transact(ctx, pool, a, numbers); err != nil {
			return fmt.Errorf("event %d: %w", numbers[0], err)
		}
	}
	return nil
}

// side times the work on a backlog.
func (b bare) side(name string, shape shape) *side {
	return &side{name: name, bound: true, settings: []string{consumeSettings, b.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, shape)
		if err != nil {
			return nil, err
		}
		a, err := t.accounts(ctx, w)
		if err != nil {
			return nil, err
		}
		deliver, err := b.start(ctx, t, t.pool, a)
		if err != nil {
			return nil, err
		}
		for number := range w.events {
			deliver(number)
		}
		return a.wait(ctx, t)
	}}
}

// endToEnd times the writers and the work together, with nothing between them.
func (b bare) endToEnd(name string, shape shape) *side {
	settings := "Bare, end to end: the writers add each event to Millrace's outbox and then hand it over in memory. There is no relay or clean-up."
	return &side{name: name, bound: true, settings: []string{settings, b.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		f, err := t.flow(ctx, ourOutbox, shape)
		if err != nil {
			return nil, err
		}
		deliver, err := b.start(ctx, t, f.consumerPool, f.accounts)
		if err != nil {
			return nil, err
		}
		return f.run(ctx, t, deliver)
	}}
}
