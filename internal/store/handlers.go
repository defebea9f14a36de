package store

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pg"
)

// Record is a handler on record, with what an operator has asked of it.
type Record struct {
	ID, Consumer, Topic, Group string
	// Name and StoredAs are empty until the handler has had a message. StoredAs is the
	// Handler of its [Queue], which a rename does not change.
	Name, StoredAs string
	Replayable     bool
	// Revision counts the operator's changes.
	Revision int64
	// PausedAt is nil unless it is paused.
	PausedAt *time.Time
	// Concurrency and Rate are zero for no limit.
	Concurrency int
	Rate        float64
	Replay      Replay
}

// The states of a [Replay].
const (
	Preparing = "preparing"
	Running   = "running"
	Finished  = "finished"
)

// Replay is a handler's latest replay, or zero.
type Replay struct {
	Generation int64
	State      string
	// Since is nil for the whole topic.
	Since       *time.Time
	RequestedAt *time.Time
	// Spans is nil early in the preparation.
	Spans flow.Spans
}

// A handler that has moved to another topic takes the generation of its last replay, since its claims
// are fenced by that. For it the replay is finished, as the spans are offsets of the former topic.
const (
	recordColumns = `h.id, h.consumer, h.topic, h.group_id, coalesce(h.name, ''), coalesce(h.stored_as, ''), h.replayable,
		h.revision, h.paused_at, h.concurrency, h.rate, coalesce(r.generation, 0),
		CASE WHEN r.topic <> h.topic THEN 'finished' ELSE coalesce(r.state, '') END, r.since, r.requested_at, r.spans`
	recordTables = ` FROM {schema}.handlers h LEFT JOIN {schema}.handler_replays r ON r.consumer = h.consumer AND r.handler = h.stored_as`
)

// scan reads recordColumns, and then any more.
func (r *Record) scan(row pg.Row, more ...any) error {
	var spans []byte
	columns := []any{
		&r.ID, &r.Consumer, &r.Topic, &r.Group, &r.Name, &r.StoredAs, &r.Replayable, &r.Revision, &r.PausedAt, &r.Concurrency, &r.Rate,
		&r.Replay.Generation, &r.Replay.State, &r.Replay.Since, &r.Replay.RequestedAt, &spans,
	}
	if err := row.Scan(append(columns, more...)...); err != nil || len(spans) == 0 {
		return err
	}
	return json.Unmarshal(spans, &r.Replay.Spans)
}

// Records returns the consumer's handlers by their ids, in one statement.
func (c *Consumer) Records(ctx context.Context) (map[string]Record, error) {
	records := map[string]Record{}
	s := &pg.Statement{SQL: c.Schema.SQL(`SELECT ` + recordColumns + recordTables + ` WHERE h.consumer = $1`), Args: []any{c.Name}}
	s.Each(func(row pg.Row) error {
		var r Record
		err := r.scan(row)
		records[r.ID] = r
		return err
	})
	return records, pg.Query(ctx, c.DB, s)
}

// Registration is what a subscription knows of its handler. The texts have been through pg.Name.
type Registration struct {
	// Group and Name may be empty, but not both.
	Topic, Group, Name string
	Instance           string
	Replayable         bool
}

// Registered is a handler's record, with the name and the group that it had before, if any.
type Registered struct {
	Record
	FormerName, FormerGroup string
}

// NameTakenError refuses a handler that would share its claims with another one.
type NameTakenError struct{ Name, Owner, Group string }

func (e *NameTakenError) Error() string {
	return fmt.Sprintf("the handler %q, in group %q, once had the name %q and has kept its claims; give this handler a name that has not been used, "+
		"or run `millrace consumers rename` if they are the same", e.Owner, e.Group, e.Name)
}

// Register puts a handler on record. A new name in the topic and group of a known handler is that handler's.
func (c *Consumer) Register(ctx context.Context, reg Registration) (Registered, error) {
	var found Registered
	var id *string
	b := c.Schema.Begin()
	// The instance counts as live from here, so that a pause cannot seem confirmed without it.
	b.Queue(`WITH found AS MATERIALIZED (
			SELECT * FROM {schema}.record_handler($1::text, $2::text, $3::text, $4::text, $5::boolean)
		), live AS (
			INSERT INTO {schema}.handler_instances SELECT id, $6, now(), '{}' FROM found WHERE id IS NOT NULL ON CONFLICT DO NOTHING
		) SELECT * FROM found`,
		c.Name, reg.Topic, reg.Group, reg.Name, reg.Replayable, reg.Instance).Scan(&id, &found.FormerName, &found.FormerGroup)
	b.Queue(`SELECT `+recordColumns+recordTables+` WHERE h.consumer = $1 AND h.topic = $2`, c.Name, reg.Topic).Each(func(row pg.Row) error {
		var r Record
		err := r.scan(row)
		if id != nil && r.ID == *id {
			found.Record = r
		}
		return err
	})
	if err := b.CommitConfirmed(ctx, c.DB, func() bool { return true }); err != nil {
		return found, err
	}
	if id == nil {
		return found, &NameTakenError{reg.Name, found.FormerName, found.FormerGroup}
	}
	return found, nil
}

// Report is what an instance says of one handler. It holds ages and not times, so the
// instance's clock does not matter.
type Report struct {
	// Name is the handler's name in this instance's router.
	Name    string `json:"name,omitzero"`
	Stopped bool   `json:"stopped,omitzero"`
	// Revision is that of the record which it follows. Pausing: it is paused, and a handler has yet to return.
	Revision int64 `json:"revision,omitzero"`
	Pausing  bool  `json:"pausing,omitzero"`
	// Rate is the messages that took effect, each second since its last report.
	Rate float64 `json:"rate,omitzero"`
	// Lag is the whole group's, and nil if it is not known.
	Lag    *int64        `json:"lag,omitzero"`
	LagAge time.Duration `json:"lag_age,omitzero"`
	// Trailing: records that were waiting at an earlier measurement still are.
	Trailing bool `json:"trailing,omitzero"`
	// StalledFor is how long messages have waited with none finishing.
	StalledFor     time.Duration `json:"stalled_for,omitzero"`
	BreakerOpenFor time.Duration `json:"breaker_open_for,omitzero"`
	// Unwrapped: a message has been acked, and none has reached a wrapped handler.
	Unwrapped bool `json:"unwrapped,omitzero"`
	// Obstacle is what keeps it from reading, measuring or preparing a replay.
	Obstacle string `json:"obstacle,omitzero"`
	// ReplayLeft counts the records that the replay of that generation has yet to read.
	ReplayGeneration int64 `json:"replay_generation,omitzero"`
	ReplayLeft       int64 `json:"replay_left,omitzero"`
}

// Heartbeat is a report, and whose it is.
type Heartbeat struct {
	Report
	HandlerID, Instance string
	// LastSuccess is zero if there has been none.
	LastSuccess time.Time
}

// Beat saves the reports in one statement, and drops those of the same handlers' former instances.
func (c *Consumer) Beat(ctx context.Context, beats []Heartbeat) error {
	n := len(beats)
	ids, instances, reports, successAges := make([]string, n), make([]string, n), make([][]byte, n), make([]int64, n)
	for i, beat := range beats {
		report, err := json.Marshal(beat.Report)
		if err != nil {
			return err
		}
		ids[i], instances[i], reports[i], successAges[i] = beat.HandlerID, beat.Instance, report, -1
		if !beat.LastSuccess.IsZero() {
			successAges[i] = time.Since(beat.LastSuccess).Microseconds()
		}
	}
	// Rows that other instances may be writing are skipped, so that two reports cannot deadlock.
	return pg.Query(ctx, c.DB, &pg.Statement{Args: []any{ids, instances, reports, successAges}, SQL: c.Schema.SQL(`WITH beats AS (
			SELECT *, CASE WHEN age >= 0 THEN now() - age * interval '1 microsecond' END AS succeeded
			FROM unnest($1::text[], $2::text[], $3::bytea[], $4::bigint[]) e(id, instance, report, age)
		), successes AS (
			SELECT h.id, b.succeeded FROM {schema}.handlers h JOIN beats b USING (id)
			WHERE b.succeeded > coalesce(h.last_success_at + interval '1 second', '-infinity') FOR UPDATE OF h SKIP LOCKED
		), noted AS (
			UPDATE {schema}.handlers h SET last_success_at = s.succeeded FROM successes s WHERE h.id = s.id
		), dropped AS (
			DELETE FROM {schema}.handler_instances WHERE ctid = ANY(ARRAY(SELECT ctid FROM {schema}.handler_instances
				WHERE handler_id = ANY($1::text[]) AND instance <> ALL($2::text[]) AND reported_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED))
		) INSERT INTO {schema}.handler_instances (handler_id, instance, reported_at, report)
		SELECT id, instance, now(), report FROM beats JOIN {schema}.handlers USING (id)
		ON CONFLICT (handler_id, instance) DO UPDATE SET reported_at = excluded.reported_at, report = excluded.report`)})
}

// Reserve takes the stretch of a handler's rate limit that some messages need, for this instance
// alone, and returns how long it is until the stretch begins. The caller may not know yet that
// the rate has been raised, and a stretch at its old rate would hold up every instance.
func (c *Consumer) Reserve(ctx context.Context, id string, messages int, rate float64) (time.Duration, error) {
	const stretch = `interval '1 second' * ($2::integer / greatest(rate, $3::double precision))`
	var seconds float64
	b := c.Schema.Begin()
	b.Queue(`SELECT set_config('synchronous_commit', 'off', true)`) // a crash can only allow one more stretch
	b.Queue(`UPDATE {schema}.handlers SET rate_used_until = greatest(rate_used_until, clock_timestamp()) + `+stretch+` WHERE id = $1
		RETURNING date_part('epoch', rate_used_until - `+stretch+` - clock_timestamp())`, id, messages, rate).Scan(&seconds)
	err := b.Commit(ctx, c.DB)
	return time.Duration(seconds * float64(time.Second)), err
}
