package store

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
)

// A replay starts a new generation of a handler. From the moment that it is asked for, earlier
// generations can neither claim nor store. An instance then prepares it: it waits for their
// open transactions, saves which records are to be read again, and deletes those records'
// stored messages and claims. Any instance may repeat any of this. Each deletion locks the
// replay's row and checks that it is still being prepared, so none can hit the replay's own work.

// ClockSkew is how much earlier than a replay's time the topic is read from, since an event
// has the database's time and its record has the relay's. Claims drop the events in between.
const ClockSkew = time.Minute

// fence makes a queue's writes fail once the handler has a later generation.
type fence struct{ checkSQL, claimOneSQL, claimManySQL string }

// Fenced returns the queue as one generation of its handler writes it.
func (q Queue) Fenced(generation int64) Queue {
	check := q.Schema.SQL(`CASE WHEN pg_sequence_last_value('{schema}.replay_numbers') = 1 THEN true
		ELSE {schema}.refuse_replayed($1, $2, ` + strconv.FormatInt(generation, 10) + `) END`)
	checked := strings.NewReplacer(claimConditions, claimConditions+` AND `+check)
	q.fence = &fence{`SELECT ` + check, checked.Replace(q.claimOneSQL), checked.Replace(q.claimManySQL)}
	return q
}

// claimSQL returns the statements that claim one event, and many.
func (q Queue) claimSQL() (one, many string) {
	if q.fence != nil {
		return q.fence.claimOneSQL, q.fence.claimManySQL
	}
	return q.claimOneSQL, q.claimManySQL
}

// checkFence must follow a write to inbox_lanes, by whose lock [Consumer.Writers] finds the transaction.
func (q Queue) checkFence(b *pg.Batch) {
	if q.fence != nil {
		b.Queue(q.fence.checkSQL, q.Name, q.Handler)
	}
}

// Writers returns the open transactions that have claimed or stored anything in the schema,
// each with its server process.
func (c *Consumer) Writers(ctx context.Context) (map[string]int, error) {
	writers := map[string]int{}
	s := &pg.Statement{SQL: c.Schema.SQL(`SELECT virtualtransaction, coalesce(pid, 0) FROM pg_locks
		WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND mode = 'RowExclusiveLock'
		AND relation IN ('{schema}.processed_events'::regclass, '{schema}.inbox_lanes'::regclass)`)}
	s.Each(func(row pg.Row) error {
		var transaction string
		var pid int
		err := row.Scan(&transaction, &pid)
		writers[transaction] = pid
		return err
	})
	return writers, pg.Query(ctx, c.DB, s)
}

// preparing returns a condition that holds, until the transaction ends, if a replay is being prepared.
func preparing(consumer, handler, generation string) string {
	return `EXISTS (SELECT FROM {schema}.handler_replays WHERE consumer = ` + consumer + ` AND handler = ` + handler +
		` AND generation = ` + generation + ` AND state = 'preparing' FOR SHARE)`
}

// PrepareReplay clears the way for a replay and sets it running. The spans count unless
// an earlier call has saved others. It does nothing to a replay that has moved on.
func (q Queue) PrepareReplay(ctx context.Context, replay Replay, spans flow.Spans) error {
	spans, err := q.saveSpans(ctx, replay, spans)
	if err != nil || spans == nil {
		return err
	}
	if err := q.dropStored(ctx, replay, spans); err != nil {
		return err
	}
	if err := q.dropClaims(ctx, replay); err != nil {
		return err
	}
	args := []any{q.Name, q.Handler, replay.Generation}
	b := q.Schema.Begin()
	b.Queue(`SELECT FROM {schema}.handler_replays WHERE consumer = $1 AND handler = $2 FOR UPDATE`, q.Name, q.Handler)
	if replay.Since == nil {
		// These go last: with no claims left, the pruner cannot write them again.
		for _, table := range []string{"processed_horizons", "processed_positions"} {
			b.Queue(`DELETE FROM {schema}.`+table+` WHERE consumer = $1 AND handler = $2 AND `+preparing("$1", "$2", "$3"), args...)
		}
	}
	b.Queue(`UPDATE {schema}.handler_replays SET state = 'running' WHERE consumer = $1 AND handler = $2 AND generation = $3 AND state = 'preparing'`, args...)
	return b.CommitConfirmed(ctx, q.DB, func() bool { return true })
}

// saveSpans returns the spans that count, or nil if the replay has moved on.
func (q Queue) saveSpans(ctx context.Context, replay Replay, spans flow.Spans) (saved flow.Spans, err error) {
	offered, err := json.Marshal(spans)
	if err != nil {
		return nil, err
	}
	var kept []byte
	b := q.Schema.Begin()
	b.Queue(`UPDATE {schema}.handler_replays SET spans = coalesce(spans, $4)
		WHERE consumer = $1 AND handler = $2 AND generation = $3 AND state = 'preparing' RETURNING spans`,
		q.Name, q.Handler, replay.Generation, offered).Scan(&kept)
	if err := b.Commit(ctx, q.DB); err != nil || kept == nil {
		return nil, err
	}
	return saved, json.Unmarshal(kept, &saved)
}

const dropLanes = 200

// dropStored deletes the stored messages that will be read again. The others stay: they are
// earlier in their keys, and the topic may no longer have them.
func (q Queue) dropStored(ctx context.Context, replay Replay, spans flow.Spans) error {
	starts := map[string]int64{}
	for partition, span := range spans {
		starts[q.Topic+"/"+strconv.Itoa(int(partition))] = span.From
	}
	for after := []byte{}; ; {
		var lanes []Lane
		var seqs []int64
		var next []byte
		b := q.Schema.Snapshot()
		b.Queue(`SELECT l.lane, m.seq, m.headers FROM (
				SELECT lane, done_through FROM {schema}.inbox_lanes WHERE lane > $4 AND consumer = $1 AND handler = $2 AND topic = $3 ORDER BY lane LIMIT $5
			) l LEFT JOIN LATERAL (SELECT seq, headers `+inLane+` OFFSET 0) m ON true ORDER BY l.lane`, q.Name, q.Handler, q.Topic, after, dropLanes,
		).Each(func(row pg.Row) error {
			var seq *int64
			var packed []byte
			if err := row.Scan(&next, &seq, &packed); err != nil {
				return err
			}
			if at := parsePosition(headers.Unpack(packed)[wire.MetaPosition]); at != nil {
				start, known := starts[at.Source]
				if known && at.Offset >= start {
					lanes, seqs = append(lanes, Lane(next)), append(seqs, *seq)
				}
			}
			return nil
		})
		if err := b.Commit(ctx, q.DB); err != nil || next == nil {
			return err
		}
		after = next

		b = q.Schema.Begin()
		lock(b, lanes)
		b.Queue(`DELETE FROM {schema}.inbox WHERE ctid = ANY(ARRAY(
			SELECT m.ctid FROM unnest($4::bytea[], $5::bigint[]) ref(lane, seq),
				LATERAL (SELECT ctid FROM {schema}.inbox WHERE lane = ref.lane AND seq = ref.seq OFFSET 0) m)) AND `+preparing("$1", "$2", "$3"),
			q.Name, q.Handler, replay.Generation, array(lanes), seqs)
		refresh(b, lanes)
		if err := b.Commit(ctx, q.DB); err != nil {
			return err
		}
	}
}

func (q Queue) dropClaims(ctx context.Context, replay Replay) error {
	var since *time.Time
	if replay.Since != nil {
		since = claimTime(*replay.Since)
	}
	return pg.Prune(ctx, q.DB, q.Schema, pruneRows, new(""), `WITH page AS (
			SELECT ctid, event_id, event_time FROM {schema}.processed_events
			WHERE consumer = $3 AND handler = $4 AND event_id > $2 AND `+preparing("$3", "$4", "$5")+` ORDER BY event_id LIMIT $1
		), dropped AS (
			DELETE FROM {schema}.processed_events WHERE ctid = ANY(ARRAY(SELECT ctid FROM page WHERE $6::timestamptz IS NULL OR event_time >= $6))
		) SELECT count(*) = $1, coalesce(max(event_id), $2) FROM page`, q.Name, q.Handler, replay.Generation, since)
}

// FinishReplay notes that a replay has read all that it was to read again.
func (q Queue) FinishReplay(ctx context.Context, generation int64) error {
	b := q.Schema.Begin()
	b.Queue(`UPDATE {schema}.handler_replays SET state = 'finished' WHERE consumer = $1 AND handler = $2 AND generation = $3 AND state = 'running'`,
		q.Name, q.Handler, generation)
	return b.Commit(ctx, q.DB)
}
