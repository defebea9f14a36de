//go:build unix

package main

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/saga"
)

const (
	bulk     = "bulk"    // handled in batches
	single   = "single"  // handled one by one; each adds an event to echo
	echo     = "echo"    // written by a handler
	growing  = "growing" // gets partitions while in use, and so has no promise of order
	commands = "commands"
	replies  = "replies"
)

// Each topic has a consumer group of the same name.
var topics = []string{bulk, single, echo, growing, commands, replies}

// Keys are numbered across topics.
var keys = map[string]struct{ first, count int }{
	bulk: {0, 5000}, growing: {5000, 200}, single: {5200, 40}, echo: {5240, 40},
}

// Short, so that faults can be dense.
const (
	lease          = 1500 * time.Millisecond
	sessionTimeout = 2 * time.Second
	retention      = time.Second
)

// The tables of evidence have no unique index, which would hide a doubled effect.
const tables = `
	CREATE TABLE sources (key int PRIMARY KEY, turn bigint NOT NULL DEFAULT 0) WITH (fillfactor = 30);
	CREATE TABLE sinks (LIKE sources INCLUDING ALL) WITH (fillfactor = 30);
	INSERT INTO sources SELECT generate_series(0, 5279);
	INSERT INTO sinks TABLE sources;
	CREATE TABLE written (topic text, key int, id bigint, turn bigint);
	CREATE TABLE effects (LIKE written, sent_at timestamptz, at timestamptz DEFAULT clock_timestamp());
	CREATE TABLE saga_log (n bigint GENERATED ALWAYS AS IDENTITY, id bigint, what text);
	CREATE TABLE samples (at timestamptz DEFAULT now(), name text, unit text, value float8);

	CREATE FUNCTION take_effect(topic text, keys int[], ids bigint[], times timestamptz[]) RETURNS void
	LANGUAGE plpgsql SET enable_seqscan = off AS $$
	DECLARE
		turns bigint[];
		t bigint;
	BEGIN
		FOR i IN 1..cardinality(keys) LOOP
			UPDATE sinks SET turn = turn + 1 WHERE key = keys[i] RETURNING turn INTO t;
			turns[i] := t;
		END LOOP;
		INSERT INTO effects SELECT topic, * FROM unnest(keys, ids, turns, times);
	END $$`

type payload struct {
	Key     int
	ID      int64
	At      time.Time
	Padding []byte `json:",omitempty"`
}

type order struct{ ID int64 }

func command(name string) saga.Command[order, saga.None] {
	return saga.Command[order, saga.None]{Name: name, Topic: commands}
}

func step(do, undo string) saga.Step[order] {
	same := func(o order) order { return o }
	// An outage outlasts the timeout, so undos race with their actions.
	return saga.Step[order]{Name: do, Do: saga.Send(command(do), same), Undo: saga.Send(command(undo), same), Timeout: 10 * time.Second, Attempts: 100}
}

var checkout = saga.Definition[order]{
	Name: "checkout", Version: 1,
	Steps: []saga.Step[order]{
		step("reserve", "release"),
		step("charge", "refund"),
		{Name: "confirm", Do: saga.Local(func(ctx context.Context, tx pgx.Tx, o *order) error { return o.log(ctx, tx, "confirm") })},
	},
	OnEnd: func(ctx context.Context, tx pgx.Tx, o order, outcome saga.Outcome) error {
		return o.log(ctx, tx, string(outcome.Status))
	},
}

func (o order) log(ctx context.Context, tx pgx.Tx, what string) error {
	_, err := tx.Exec(ctx, `INSERT INTO saga_log (id, what) VALUES ($1, $2)`, o.ID, what)
	return err
}

func (o order) sagaID() string { return strconv.FormatInt(o.ID, 10) }

func action(name string) saga.Handler {
	return saga.Handle(command(name), func(ctx context.Context, tx pgx.Tx, o order) error {
		err := o.log(ctx, tx, name)
		if err == nil && name == "charge" && o.ID%5 == 0 {
			err = saga.Reject("declined")
		}
		return err
	})
}

func undo(name string) saga.Handler {
	return saga.HandleUndo(command(name), func(ctx context.Context, tx pgx.Tx, o order, past saga.PastAction) error {
		if !past.Committed {
			return nil
		}
		return o.log(ctx, tx, name)
	})
}

var orchestration = saga.OrchestratorConfig{Consumer: "chaos", ReplyTopic: replies, Retention: time.Minute, Inbox: retries}
