package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

const (
	// writers leaves the relay its share of a pool.
	writers = 16

	placeOrder = `INSERT INTO orders (id, account) VALUES ($1, $2)`
)

// transaction places one order and adds its event, and rolls back if the event is
// void. It calls committing just before it sends COMMIT.
type transaction func(ctx context.Context, e event, committing func()) error

// way is how a business transaction reaches an outbox.
type way func(t *trial, s sender, w *workload) transaction

func throughPgx(t *trial, s sender, w *workload) transaction {
	return func(ctx context.Context, e event, committing func()) error {
		tx, err := t.pool.Begin(ctx)
		if err != nil {
			return err
		}
		defer tx.Rollback(ctx)
		if _, err := tx.Exec(ctx, placeOrder, e.number, w.accounts[e.number]); err != nil {
			return err
		}
		if err := s.add(ctx, t, tx, e); err != nil || w.void[e.number] {
			return err
		}
		committing()
		return tx.Commit(ctx)
	}
}

func throughStd(t *trial, s sender, w *workload) transaction {
	db := t.stdDB(t.pool)
	return func(ctx context.Context, e event, committing func()) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if _, err := tx.ExecContext(ctx, placeOrder, e.number, w.accounts[e.number]); err != nil {
			return err
		}
		if err := s.addStd(ctx, t, tx, e); err != nil || w.void[e.number] {
			return err
		}
		committing()
		return tx.Commit()
	}
}

// throughEnqueue is for Millrace's outbox only.
func throughEnqueue(t *trial, s sender, w *workload) transaction {
	s.add = func(ctx context.Context, _ *trial, tx pgx.Tx, events ...event) error {
		e := events[0]
		_, err := tx.Exec(ctx, `SELECT enqueue(topic => $1, key => $2, payload => $3, headers => $4, id => $5)`,
			e.topic, e.key, e.payload, e.headers, e.id)
		return err
	}
	return throughPgx(t, s, w)
}

// shop makes a workload and the tables that its transactions write to.
func (t *trial) shop(ctx context.Context, s sender, shape shape) (*workload, error) {
	w, err := t.workload(ctx, shape)
	if err != nil {
		return nil, err
	}
	if err := t.exec(ctx, `CREATE TABLE orders (id bigint PRIMARY KEY, account int NOT NULL)`); err != nil {
		return nil, err
	}
	if err := s.prepare(ctx, t); err != nil {
		return nil, err
	}
	return w, t.warm(ctx, t.pool)
}

// inParallel calls fn for each event. One worker has all of a key's events, so
// they commit in the order of their numbers.
func (w *workload) inParallel(ctx context.Context, workers int, fn func(context.Context, event) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		g.Go(func() error {
			for i, account := range w.accounts {
				if int(account)%workers != worker {
					continue
				}
				if err := fn(ctx, w.event(i)); err != nil {
					return fmt.Errorf("write event %d: %w", i, err)
				}
			}
			return nil
		})
	}
	return g.Wait()
}
