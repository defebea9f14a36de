package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
)

// accounts is the business of every consumer. A row keeps enough to show an effect
// that is missing, doubled or out of order.
type accounts struct {
	*workload
	meter   *meter
	counted []atomic.Bool
	// handled, if set, is called once for each event.
	handled func()
}

const (
	credit = `UPDATE accounts SET events = events + 1, total = total + $2, reordered = reordered OR latest > $2, latest = $2 WHERE id = $1`

	creditMany = `UPDATE accounts a SET events = events + n, total = total + sum, reordered = reordered OR latest > min, latest = max
		FROM (SELECT id, count(*) n, sum(number), min(number), max(number) FROM unnest($1::int[], $2::int[]) e(id, number) GROUP BY id) e
		WHERE a.id = e.id`
)

func (t *trial) accounts(ctx context.Context, w *workload) (*accounts, error) {
	err := t.exec(ctx, fmt.Sprintf(`CREATE TABLE accounts (
			id int PRIMARY KEY, events int NOT NULL DEFAULT 0, total bigint NOT NULL DEFAULT 0,
			latest bigint NOT NULL DEFAULT 0, reordered boolean NOT NULL DEFAULT false) WITH (fillfactor = 70);
		INSERT INTO accounts (id) SELECT generate_series(0, %d)`, max(w.keys, 10_000)-1))
	if err != nil {
		return nil, err
	}
	if err := t.settle(ctx, "accounts"); err != nil {
		return nil, err
	}
	return &accounts{workload: w, counted: make([]atomic.Bool, w.events), meter: t.meter(max(w.effects()/10, 1), w.effects())}, nil
}

var errFailingKey = errors.New("this key always fails")

// apply is the handler, for any driver. It fails on a void event.
func (a *accounts) apply(msg *message.Message, exec func(sql string, args ...any) error) error {
	number := numberOf(msg.Payload)
	if a.void[number] {
		return errFailingKey
	}
	if err := exec(credit, a.accounts[number], number); err != nil {
		return err
	}
	a.count(int32(number))
	return nil
}

func (a *accounts) handle(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	return a.apply(msg, func(sql string, args ...any) error {
		_, err := tx.Exec(ctx, sql, args...)
		return err
	})
}

func (a *accounts) handleAll(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
	numbers := make([]int32, len(msgs))
	for i, msg := range msgs {
		numbers[i] = int32(numberOf(msg.Payload))
	}
	return a.creditAll(ctx, tx, numbers)
}

// creditAll applies the events in one statement.
func (a *accounts) creditAll(ctx context.Context, tx pgx.Tx, numbers []int32) error {
	ids := make([]int32, len(numbers))
	for i, number := range numbers {
		ids[i] = a.accounts[number]
	}
	if _, err := tx.Exec(ctx, creditMany, ids, numbers); err != nil {
		return err
	}
	a.count(numbers...)
	return nil
}

// count leaves out events whose transaction is being tried again.
func (a *accounts) count(numbers ...int32) {
	fresh := 0
	for _, number := range numbers {
		if !a.counted[number].Swap(true) {
			if fresh++; a.handled != nil {
				a.handled()
			}
		}
	}
	if fresh > 0 {
		a.meter.add(fresh)
	}
}

// wait returns the consumer's figures once the table shows each effect once.
func (a *accounts) wait(ctx context.Context, t *trial) (figures, error) {
	got, err := a.meter.wait(ctx)
	if err != nil {
		return nil, fmt.Errorf("events handled: %w", err)
	}
	return got, a.audit(ctx, t)
}

func (a *accounts) audit(ctx context.Context, t *trial) error {
	if err := t.expect(ctx, a.effects(), `SELECT sum(events) FROM accounts`); err != nil {
		return err
	}
	type balance struct{ events, total int }
	want := make([]balance, a.keys)
	for number, account := range a.accounts {
		if !a.void[number] {
			want[account].events++
			want[account].total += number
		}
	}
	rows, err := t.pool.Query(ctx, `SELECT id, events, total, reordered FROM accounts WHERE id < $1`, a.keys)
	if err != nil {
		return err
	}
	var (
		id        int
		got       balance
		reordered bool
	)
	_, err = pgx.ForEachRow(rows, []any{&id, &got.events, &got.total, &reordered}, func() error {
		if got != want[id] {
			return fmt.Errorf("account %d has %+v and should have %+v", id, got, want[id])
		}
		if reordered && !a.keyless {
			return fmt.Errorf("account %d had its events out of order", id)
		}
		return nil
	})
	return err
}
