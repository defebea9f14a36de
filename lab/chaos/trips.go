//go:build unix

package main

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/saga"
)

// A trip forks, waits and branches, and shares its orchestrator with checkout. Its
// participant has no Batch, so its steps are guarded by leases and not by row locks.
// The rules for a trip's id are repeated in the checker.
var (
	approval = saga.Signal[bool]{Name: "approval"}

	trip = saga.Definition[order]{Name: "trip", Version: 1, OnEnd: logOutcome, Steps: []saga.Step[order]{
		{Name: "book", Timeout: checkout.timeout, Attempts: 100, All: []saga.Step[order]{
			booking("flight", nil), booking("hotel", nil), booking("car", func(o order) bool { return o.ID%2 == 0 }),
		}},
		{Name: "approve", Timeout: checkout.timeout, Do: saga.Await(approval, func(_ *order, approved bool) error {
			if !approved {
				return saga.Reject("not approved")
			}
			return nil
		})},
		{Name: "rest", Do: saga.Sleep[order](200 * time.Millisecond)},
		{Name: "ticket", Do: saga.Local(func(ctx context.Context, tx pgx.Tx, o *order) error { return o.log(ctx, tx, "ticket") })},
	}}

	bookings = []string{"flight", "hotel", "car"}
)

func tripCommand(name string) saga.Command[order, saga.None] {
	return saga.Command[order, saga.None]{Name: name, Topic: tripCommands}
}

func booking(name string, needed func(order) bool) saga.Step[order] {
	same := func(o order) order { return o }
	return saga.Step[order]{Name: name, If: needed, Do: saga.Send(tripCommand(name), same), Undo: saga.Send(tripCommand("un"+name), same)}
}

// tripHandlers wait before their first statement, as for a supplier.
func tripHandlers() (handlers []saga.Handler) {
	for _, name := range bookings {
		handlers = append(handlers, undo(tripCommand("un"+name)), saga.Handle(tripCommand(name), func(ctx context.Context, tx pgx.Tx, o order) error {
			pause.For(ctx, rand.N(200*time.Millisecond))
			err := o.log(ctx, tx, name)
			if err == nil && name == "hotel" && o.ID%7 == 0 {
				err = saga.Reject("full")
			}
			return err
		}))
	}
	return handlers
}

func startTrip(ctx context.Context, sagas *saga.Orchestrator, tx pgx.Tx) error {
	o := order{rand.Int64()}
	for _, step := range append(bookings, "approve") {
		if err := checkout.noteDue(ctx, tx, o, step); err != nil {
			return err
		}
	}
	if _, err := trip.Start(ctx, sagas, tx, strconv.FormatInt(o.ID, 10), o); err != nil {
		return err
	}
	return o.log(ctx, tx, "trip")
}

// decideTrip signals or aborts one of the latest trips, which may be early, a repeat or too late.
// One trip in 5 is not approved, one in 11 is aborted, and one in 13 gets no decision.
func decideTrip(ctx context.Context, pool *pgxpool.Pool, sagas *saga.Orchestrator) error {
	var o order
	err := pool.QueryRow(ctx, `SELECT id FROM (SELECT id FROM saga_log WHERE what = 'trip' ORDER BY n DESC LIMIT 5) latest
		ORDER BY random() LIMIT 1`).Scan(&o.ID)
	id := strconv.FormatInt(o.ID, 10)
	switch {
	case err != nil || o.ID%13 == 0:
		return err
	case o.ID%11 == 0:
		if err := sagas.Abort(ctx, trip.Name, id, "changed its mind"); err != nil {
			return err
		}
		_, err := pool.Exec(ctx, `INSERT INTO saga_log (id, what) VALUES ($1, 'aborted')`, o.ID)
		return err
	}
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		err := approval.Send(ctx, sagas, tx, trip.Name, id, o.ID%5 != 0)
		if err != nil {
			return err
		}
		if err := o.log(ctx, tx, "signal"); err != nil || rand.N(20) > 0 {
			return err
		}
		return errChangedMind
	})
}

// decideTrips runs until ctx ends.
func decideTrips(ctx context.Context, pool *pgxpool.Pool, sagas *saga.Orchestrator, every time.Duration) {
	for pause.For(ctx, every) {
		err := decideTrip(ctx, pool, sagas)
		if err != nil && !errors.Is(err, saga.ErrMovedOn) && !errors.Is(err, saga.ErrTooLate) {
			slog.Info("decision did not commit, or is in doubt", "error", err)
		}
	}
}
