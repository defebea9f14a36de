package relay

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

var parkedBackoff = pause.Backoff{Min: time.Second, Max: time.Minute}

const (
	// retrySpacing is the least time between the retries of one topic's refused events. Each
	// failure rewrites a row, so without it many refused events would outrun vacuum.
	retrySpacing = 10 * time.Millisecond
	// hastenedPerSuccess is how many of a topic's retries are brought forward for each that succeeds.
	hastenedPerSuccess = 16
)

// retrySlots spaces the retries of each topic.
type retrySlots struct {
	mu   sync.Mutex
	last map[string]time.Time
}

// next takes the topic's next free slot, and returns the time until it.
func (s *retrySlots) next(topic string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	wait := max(s.last[topic].Sub(now), 0) + retrySpacing
	s.last[topic] = now.Add(wait)
	return wait
}

// free forgets the slots of the topics that have recovered, and those that have passed.
func (s *retrySlots) free(recovered map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.last, func(topic string, last time.Time) bool { return recovered[topic] || time.Since(last) > 0 })
}

// retryParked sends the parked events that are due. A row is deleted only once
// it is acknowledged, so until then the sender keeps parking its key.
func (t *term) retryParked(ctx context.Context) (more bool, err error) {
	events, err := t.readParked(ctx, readDue, eventlog.PageRows)
	if err != nil || len(events.Seqs) == 0 {
		return false, err
	}
	outcome := groupByKey(events.Page, t.publish(ctx, events.Records))
	return true, t.settleParked(ctx, events.Page, outcome, noPartition)
}

// An event that has failed is tried alone. Once it is through, the next has no
// attempts, and brings the rest of its key with it.
var readDue = eventlog.WithinBytes(`SELECT e.* FROM (
		SELECT seq, topic, key, attempts FROM {schema}.outbox_parked head WHERE retry_at <= now() AND waits_for IS NULL
		AND NOT EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.topic = head.topic AND p.key = head.key AND p.seq < head.seq OFFSET 0)
		ORDER BY retry_at LIMIT $2
	) head, LATERAL (
		SELECT * FROM {schema}.outbox_parked WHERE seq = head.seq
		UNION ALL
		(SELECT * FROM {schema}.outbox_parked p WHERE head.attempts = 0 AND p.topic = head.topic AND p.key = head.key AND p.seq > head.seq
		 ORDER BY p.topic, p.key, p.seq LIMIT $2)
	) e LIMIT $2`)

// readParked runs a query of [eventlog.WithinBytes], whose arguments from $2 on are args.
func (t *term) readParked(ctx context.Context, query string, args ...any) (*eventlog.Decoder, error) {
	var d eventlog.Decoder
	b := t.schema.Snapshot()
	t.lease.check(b)
	b.Queue(query, append([]any{eventlog.PageBytes}, args...)...).Each(d.Scan)
	return &d, b.Commit(ctx, t.db)
}

// settleParked stores the outcome of sending parked events, whose waits_for is waitedFor.
func (t *term) settleParked(ctx context.Context, events eventlog.Page, outcome outcome, waitedFor int32) error {
	var retry, regroup []failure
	for _, f := range outcome.failures {
		partition := waitsFor(f.err)
		if partition == noPartition && !errors.Is(f.err, wire.ErrRefused) {
			partition = waitedFor // an outage changes nothing about what it waits for
		}
		if partition != waitedFor {
			regroup = append(regroup, f)
		}
		if partition == noPartition {
			retry = append(retry, f)
		}
	}
	if len(outcome.sent)+len(retry)+len(regroup) == 0 {
		return ctx.Err()
	}
	recovered := map[string]bool{}
	b := t.lease.begin()
	queueSent(b, outcome.sent, recovered)
	queueRegroup(b, regroup)
	t.queueRetries(b, events, retry)
	if waitedFor == noPartition {
		queueFirstDue(b, keysOf(events))
	}
	if err := b.Commit(ctx, t.db); err != nil {
		t.meters.repeated(ctx, len(outcome.sent))
		return err
	}
	t.retrySlots.free(recovered)
	for _, f := range regroup {
		if wait, ok := errors.AsType[*wire.WaitError](f.err); ok {
			t.waitFor(wait.Partition, wait)
		}
	}
	return nil
}

// queueSent deletes events. If any had been refused before, whatever refused it may be mended
// for its whole topic. That topic is added to recovered, and if it has so many retries
// that their spacing delays them, the latest are made due.
func queueSent(b *pg.Batch, seqs []int64, recovered map[string]bool) {
	b.Queue(`WITH sent AS (
			DELETE FROM {schema}.outbox_parked WHERE seq = ANY($1::bigint[]) RETURNING topic, attempts
		), recovered AS (
			SELECT topic, count(*) AS events FROM sent WHERE attempts > 0 GROUP BY topic
		), hastened AS (
			UPDATE {schema}.outbox_parked SET retry_at = now() WHERE seq = ANY(ARRAY(
				SELECT seq FROM recovered, LATERAL (SELECT seq FROM {schema}.outbox_parked p
					WHERE retry_at > now() AND p.topic || '' = recovered.topic ORDER BY retry_at DESC LIMIT least(events * $2, $3)) later
				WHERE EXISTS (SELECT FROM {schema}.outbox_parked p WHERE retry_at > now() AND p.topic || '' = recovered.topic ORDER BY retry_at OFFSET $4)))
		) SELECT topic FROM recovered`, seqs, hastenedPerSuccess, eventlog.PageRows, int64(time.Second/retrySpacing),
	).Each(func(row pg.Row) error {
		var topic string
		err := row.Scan(&topic)
		recovered[topic] = true
		return err
	})
}

// queueRegroup has all parked events of each failure's key wait for what its error blames.
func queueRegroup(b *pg.Batch, failures []failure) {
	byPartition := map[int32][]int64{}
	for _, f := range failures {
		partition := waitsFor(f.err)
		byPartition[partition] = append(byPartition[partition], f.seq)
	}
	for partition, seqs := range byPartition {
		b.Queue(`UPDATE {schema}.outbox_parked SET waits_for = nullif($2::integer, $3), retry_at = NULL WHERE seq = ANY($1::bigint[] || ARRAY(
			SELECT later.seq FROM {schema}.outbox_parked head,
				LATERAL (SELECT seq FROM {schema}.outbox_parked p WHERE p.topic = head.topic AND p.key = head.key OFFSET 0) later
			WHERE head.seq = ANY($1::bigint[])))`, seqs, partition, noPartition)
	}
}

// queueRetries records failures of parked events, and when to try each again.
func (t *term) queueRetries(b *pg.Batch, events eventlog.Page, failures []failure) {
	if len(failures) == 0 {
		return
	}
	t.logParked(&events.Records[failures[0].held[0]], failures[0].err, len(failures))
	var seqs []int64
	var reasons []string
	var slots []time.Duration
	for _, f := range failures {
		seqs, reasons = append(seqs, f.seq), append(reasons, pg.Text(f.err.Error()))
		slots = append(slots, t.retrySlots.next(events.Records[f.held[0]].Topic))
	}
	waits := make([]time.Duration, 8) // by attempt; the last is at the ceiling
	for i := range waits {
		waits[i] = parkedBackoff.After(i + 1)
	}
	b.Queue(`UPDATE {schema}.outbox_parked
		SET attempts = attempts + 1, error = ($2::text[])[array_position($1::bigint[], seq)],
			retry_at = now() + greatest(($3::interval[])[least(attempts + 1, cardinality($3::interval[]))],
				($4::interval[])[array_position($1::bigint[], seq)])
		WHERE seq = ANY($1::bigint[])`, seqs, reasons, waits, slots)
}

// queueFirstDue makes sure that the first parked event of each key has a time to be
// tried, unless it waits for a partition.
func queueFirstDue(b *pg.Batch, byKey map[eventlog.OrderKey]bool) {
	if len(byKey) == 0 {
		return
	}
	topics, keys := columns(byKey)
	b.Queue(`UPDATE {schema}.outbox_parked SET retry_at = now() WHERE seq = ANY(ARRAY(
		SELECT seq FROM unnest($1::text[], $2::bytea[]) wanted(topic, key),
			LATERAL (SELECT seq, retry_at, waits_for FROM {schema}.outbox_parked p
				WHERE p.topic = wanted.topic AND p.key = {schema}.outbox_key(wanted.key) ORDER BY p.topic, p.key, seq LIMIT 1) head
		WHERE retry_at IS NULL AND waits_for IS NULL))`, topics, keys)
}

func keysOf(events eventlog.Page) map[eventlog.OrderKey]bool {
	byKey := map[eventlog.OrderKey]bool{}
	for i := range events.Records {
		if key, keyed := eventlog.OrderKeyOf(&events.Records[i]); keyed {
			byKey[key] = true
		}
	}
	return byKey
}
