package relay

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

var parkedBackoff = pause.Backoff{Min: time.Second, Max: time.Minute}

func (s *sender) loadParkedTopics(ctx context.Context) error {
	b := s.schema.Begin()
	// In a database that is not in UTF-8, earlier versions parked keys that are now hashed.
	b.Queue(`UPDATE {schema}.outbox_parked SET key = {schema}.outbox_key(textsend(key)), headers = {schema}.outbox_headers(textsend(key), headers)
		WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') AND key ~ '[^\x01-\x7f]'`)
	s.queueParkedTopics(b)
	if err := b.Commit(ctx, s.db); err != nil {
		return fmt.Errorf("find parked events: %w", err)
	}
	return nil
}

// queueParkedTopics reads one index entry for each topic, however many events it has.
func (s *sender) queueParkedTopics(b *pg.Batch) {
	s.parkedTopics = map[string]bool{}
	b.Queue(`WITH RECURSIVE hop AS (
			SELECT min(topic) AS topic FROM {schema}.outbox_parked
			UNION ALL
			SELECT (SELECT min(topic) FROM {schema}.outbox_parked WHERE topic > hop.topic) FROM hop WHERE topic IS NOT NULL
		) SELECT topic FROM hop WHERE topic IS NOT NULL`,
	).Each(func(row pg.Row) error {
		var topic string
		err := row.Scan(&topic)
		s.parkedTopics[topic] = true
		return err
	})
}

// parkBehindParked parks the events whose key has parked events, and returns the
// others. It asks the table, as there is no bound on the number of such keys.
func (s *sender) parkBehindParked(ctx context.Context, events eventlog.Page) (eventlog.Page, error) {
	if len(s.parkedTopics) == 0 {
		return events, nil
	}
	ask := map[eventlog.OrderKey]bool{}
	for i := range events.Records {
		r := &events.Records[i]
		if !s.parkedTopics[r.Topic] {
			continue
		}
		if key, keyed := eventlog.OrderKeyOf(r); keyed {
			ask[key] = true
		}
	}
	if len(ask) == 0 {
		return events, nil
	}
	held := map[eventlog.OrderKey]bool{}
	topics, keys := columns(ask)
	b := s.schema.Begin()
	b.Queue(`SELECT n - 1 FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY wanted(topic, key, n),
		LATERAL (SELECT FROM {schema}.outbox_parked p WHERE p.topic = wanted.topic AND p.key = {schema}.outbox_key(wanted.key) LIMIT 1) parked`, topics, keys,
	).Each(func(row pg.Row) error {
		var i int
		err := row.Scan(&i)
		held[eventlog.OrderKey{Topic: topics[i], Key: string(keys[i])}] = true
		return err
	})
	s.queueParkedTopics(b)
	if err := b.Commit(ctx, s.db); err != nil {
		return eventlog.Page{}, fmt.Errorf("find parked keys: %w", err)
	}
	if len(held) == 0 {
		return events, nil
	}
	var free eventlog.Page
	var behind failure
	for i, seq := range events.Seqs {
		if key, _ := eventlog.OrderKeyOf(&events.Records[i]); held[key] {
			behind.held = append(behind.held, i)
		} else {
			free.Add(seq, events.Records[i])
		}
	}
	return free, s.park(ctx, events, []failure{behind})
}

// park copies events out of the log, so that the cursor can pass them. Their
// topic and headers are those that the relay's format gave them.
func (s *sender) park(ctx context.Context, events eventlog.Page, failures []failure) error {
	if len(failures) == 0 {
		return nil
	}
	var seqs []int64
	var topics []string
	var keys, packed [][]byte
	for _, f := range failures {
		for _, i := range f.held {
			r := &events.Records[i]
			seqs, topics = append(seqs, events.Seqs[i]), append(topics, r.Topic)
			keys, packed = append(keys, r.Key), append(packed, eventlog.StoredHeaders(r))
			s.parkedTopics[r.Topic] = true
		}
	}
	b := s.lease.begin()
	b.Queue(`INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, key, headers, payload)
		SELECT seq, created_at, id, sent.topic, {schema}.outbox_key(sent.key), {schema}.outbox_headers(sent.key, sent.headers), payload
		FROM unnest($1::bigint[], $2::text[], $3::bytea[], $4::bytea[]) sent(seq, topic, key, headers),
			LATERAL (SELECT created_at, id, payload FROM {schema}.outbox WHERE seq = sent.seq OFFSET 0) logged
		ON CONFLICT DO NOTHING`, seqs, topics, keys, packed)
	s.schedule(b, events, failures)
	if err := b.Commit(ctx, s.db); err != nil {
		return fmt.Errorf("park events: %w", err)
	}
	s.parked.Raise()
	return nil
}

// schedule records failures of parked events, and makes sure that the first
// parked event of each of the page's keys has a time to be tried.
func (t *term) schedule(b *pg.Batch, events eventlog.Page, failures []failure) {
	var seqs []int64
	var reasons []string
	for _, f := range failures {
		if f.err == nil {
			continue
		}
		if len(seqs) == 0 {
			r := &events.Records[f.held[0]]
			t.log.Warn("event is parked and holds back its key", "event_id", r.ID, "topic", r.Topic, "error", f.err, "keys", len(failures))
		}
		seqs, reasons = append(seqs, f.seq), append(reasons, pg.Text(f.err.Error()))
	}
	waits := make([]time.Duration, 8) // by attempt; the last is at the ceiling
	for i := range waits {
		waits[i] = parkedBackoff.After(i + 1)
	}
	b.Queue(`UPDATE {schema}.outbox_parked
		SET attempts = attempts + 1, error = ($2::text[])[array_position($1::bigint[], seq)],
			retry_at = now() + ($3::interval[])[least(attempts + 1, cardinality($3::interval[]))]
		WHERE seq = ANY($1::bigint[])`, seqs, reasons, waits)

	byKey := map[eventlog.OrderKey]bool{}
	for i := range events.Records {
		if key, keyed := eventlog.OrderKeyOf(&events.Records[i]); keyed {
			byKey[key] = true
		}
	}
	topics, keys := columns(byKey)
	b.Queue(`UPDATE {schema}.outbox_parked SET retry_at = now() WHERE seq = ANY(ARRAY(
		SELECT seq FROM unnest($1::text[], $2::bytea[]) wanted(topic, key),
			LATERAL (SELECT seq, retry_at FROM {schema}.outbox_parked p
				WHERE p.topic = wanted.topic AND p.key = {schema}.outbox_key(wanted.key) ORDER BY p.topic, p.key, seq LIMIT 1) head
		WHERE retry_at IS NULL))`, topics, keys)
}

// retryParked sends the parked events that are due. A row is deleted only once
// it is acknowledged, so until then the sender keeps parking its key.
func (t *term) retryParked(ctx context.Context) (more bool, err error) {
	var d eventlog.Decoder
	b := t.schema.Snapshot()
	t.lease.check(b)
	b.Queue(readParked, eventlog.PageBytes, eventlog.PageRows).Each(d.Scan)
	if err := b.Commit(ctx, t.db); err != nil || len(d.Seqs) == 0 {
		return false, err
	}
	outcome := groupByKey(d.Page, t.publish(ctx, d.Records))
	defer func() {
		if err != nil {
			t.meters.repeated(ctx, len(outcome.sent))
		}
	}()
	if err := ctx.Err(); err != nil {
		return false, err
	}
	b = t.lease.begin()
	b.Queue(`DELETE FROM {schema}.outbox_parked WHERE seq = ANY($1::bigint[])`, outcome.sent)
	t.schedule(b, d.Page, outcome.failures)
	return true, b.Commit(ctx, t.db)
}

// An event that has failed is tried alone. Once it is through, the next has no
// attempts, and brings the rest of its key with it.
var readParked = eventlog.WithinBytes(`SELECT e.* FROM (
		SELECT seq, topic, key, attempts FROM {schema}.outbox_parked head WHERE retry_at <= now()
		AND NOT EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.topic = head.topic AND p.key = head.key AND p.seq < head.seq OFFSET 0)
		ORDER BY retry_at LIMIT $2
	) head, LATERAL (
		SELECT * FROM {schema}.outbox_parked WHERE seq = head.seq
		UNION ALL
		(SELECT * FROM {schema}.outbox_parked p WHERE head.attempts = 0 AND p.topic = head.topic AND p.key = head.key AND p.seq > head.seq
		 ORDER BY p.topic, p.key, p.seq LIMIT $2)
	) e LIMIT $2`)

func columns(byKey map[eventlog.OrderKey]bool) (topics []string, keys [][]byte) {
	for k := range byKey {
		topics, keys = append(topics, k.Topic), append(keys, []byte(k.Key))
	}
	return topics, keys
}
