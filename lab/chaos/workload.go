//go:build unix

package main

import "time"

const (
	bulk           = "bulk"    // handled in batches
	single         = "single"  // handled one by one; each adds an event to echo
	echo           = "echo"    // written by a handler
	growing        = "growing" // gets partitions while in use
	fragile        = "fragile" // its handler calls the dependency
	patchy         = "patchy"  // its first partition lacks a replica on the first broker
	state          = "state"   // compacted
	commands       = "commands"
	tripCommands   = "trip-commands"
	replies        = "replies"
	expressReplies = "express-replies"
)

// Each topic has a consumer group of the same name.
var topics = []string{bulk, single, echo, growing, fragile, patchy, state, commands, tripCommands, replies, expressReplies}

// Keys are numbered across topics.
var keys = map[string]keyRange{
	bulk: {bulk, 0, 5000}, growing: {growing, 5000, 5200}, single: {single, 5200, 5240}, echo: {echo, 5240, 5280}, fragile: {fragile, 5280, 5376},
	patchy: {patchy, 5376, 5416}, state: {state, 5416, 5456},
}

// lateKeys are written only by lateBatch, each in one fault, so that nothing covers a stale value.
var lateKeys = keyRange{state, 5456, 6456}

// keyRange is the keys of a topic from one up to, but not including, another.
type keyRange struct {
	topic    string
	from, to int
}

func (r keyRange) count() int           { return r.to - r.from }
func (r keyRange) has(key int) bool     { return r.from <= key && key < r.to }
func (r keyRange) first(n int) keyRange { return keyRange{r.topic, r.from, r.from + n} }
func (r keyRange) after(n int) keyRange { return keyRange{r.topic, r.from + n, r.to} }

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
	INSERT INTO sources SELECT generate_series(0, 6455);
	INSERT INTO sinks TABLE sources;
	CREATE TABLE written (topic text, key int, id bigint, turn bigint);
	CREATE TABLE effects (LIKE written, sent_at timestamptz, at timestamptz DEFAULT clock_timestamp());
	CREATE TABLE mirrored (topic text, key int, id bigint, turn bigint GENERATED ALWAYS AS IDENTITY);
	CREATE TABLE saga_log (n bigint GENERATED ALWAYS AS IDENTITY, id bigint, what text);
	CREATE INDEX ON saga_log (n) WHERE what = 'trip';
	CREATE TABLE saga_dues (id bigint, step text, due timestamptz);
	CREATE TABLE saga_timeouts (id bigint, step text, ended timestamptz);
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
