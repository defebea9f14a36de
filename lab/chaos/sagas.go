//go:build unix

package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/saga"
)

// flow is a saga's definition, with the settings of the orchestrator that runs it.
type flow struct {
	definition saga.Definition[order]
	config     saga.OrchestratorConfig
	timeout    time.Duration
}

var (
	// checkout runs in every consumer. An outage outlasts its timeout, so undos race
	// with their actions.
	checkout = newFlow("checkout", replies, 10*time.Second)
	// express has an orchestrator of its own, which can be down while the participants are up.
	express = newFlow("express", expressReplies, 2*time.Second)
)

func newFlow(name, replyTopic string, timeout time.Duration) flow {
	f := flow{timeout: timeout, config: saga.OrchestratorConfig{Consumer: "chaos", ReplyTopic: replyTopic, Retention: time.Minute, Inbox: retries}}
	f.definition = saga.Definition[order]{Name: name, Version: 1, OnEnd: logOutcome, Steps: []saga.Step[order]{
		f.step("reserve", "release"),
		{Name: "note", Do: saga.Local(func(ctx context.Context, tx pgx.Tx, o *order) error { return f.noteDue(ctx, tx, *o, "charge") })},
		f.step("charge", "refund"),
		{Name: "confirm", Do: saga.Local(func(ctx context.Context, tx pgx.Tx, o *order) error { return o.log(ctx, tx, "confirm") })},
	}}
	return f
}

func (f flow) step(do, undo string) saga.Step[order] {
	same := func(o order) order { return o }
	return saga.Step[order]{Name: do, Do: saga.Send(command(do), same), Undo: saga.Send(command(undo), same), Timeout: f.timeout, Attempts: 100}
}

// noteDue is called before a step's command is sent, so the step's deadline is no
// earlier than the time that it records.
func (f flow) noteDue(ctx context.Context, tx pgx.Tx, o order, step string) error {
	_, err := tx.Exec(ctx, `INSERT INTO saga_dues VALUES ($1, $2, now() + $3::interval)`, o.ID, step, f.timeout)
	return err
}

// start begins a saga for a new order, and returns its id.
func (f flow) start(ctx context.Context, sagas *saga.Orchestrator, tx pgx.Tx) (int64, error) {
	o := order{rand.Int64()}
	if err := f.noteDue(ctx, tx, o, "reserve"); err != nil {
		return 0, err
	}
	if _, err := f.definition.Start(ctx, sagas, tx, strconv.FormatInt(o.ID, 10), o); err != nil {
		return 0, err
	}
	return o.ID, o.log(ctx, tx, "start")
}

func logOutcome(ctx context.Context, tx pgx.Tx, o order, outcome saga.Outcome) error {
	if outcome.Cause == saga.TimedOut {
		if _, err := tx.Exec(ctx, `INSERT INTO saga_timeouts VALUES ($1, $2, clock_timestamp())`, o.ID, outcome.Step); err != nil {
			return err
		}
	}
	return o.log(ctx, tx, string(outcome.Status))
}

type order struct{ ID int64 }

func (o order) log(ctx context.Context, tx pgx.Tx, what string) error {
	_, err := tx.Exec(ctx, `INSERT INTO saga_log (id, what) VALUES ($1, $2)`, o.ID, what)
	return err
}

func command(name string) saga.Command[order, saga.None] {
	return saga.Command[order, saga.None]{Name: name, Topic: commands}
}

func action(name string) saga.Handler {
	return saga.Handle(command(name), func(ctx context.Context, tx pgx.Tx, o order) error {
		err := o.log(ctx, tx, name)
		if err == nil && name == "charge" && o.ID%5 == 0 {
			err = saga.Reject("declined")
		}
		return err
	})
}

func undo(cmd saga.Command[order, saga.None]) saga.Handler {
	return saga.HandleUndo(cmd, func(ctx context.Context, tx pgx.Tx, o order, past saga.PastAction) error {
		if !past.Committed {
			return nil
		}
		return o.log(ctx, tx, cmd.Name)
	})
}
