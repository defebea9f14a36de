package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// noPartition stands for a waits_for that is NULL, in Go and in arrays.
const noPartition = -2

// loadParked starts a term. It must end before any parked event is sent.
func (s *sender) loadParked(ctx context.Context) error {
	b := s.lease.begin()
	// This term reads these from the log again. If it sent their copies meanwhile, an older
	// event of a key could be parked again and arrive last.
	b.Queue(`DELETE FROM {schema}.outbox_parked WHERE seq = ANY(ARRAY(
		SELECT seq FROM ` + eventlog.SavedCursor + ` saved,
			LATERAL (SELECT unnest(gaps) AS unsent UNION ALL SELECT int8range(high + 1, 9223372036854775807)) ranges,
			LATERAL (SELECT seq FROM {schema}.outbox_parked WHERE seq >= lower(unsent) AND seq < upper(unsent) OFFSET 0) parked
		WHERE EXISTS (SELECT FROM {schema}.outbox logged WHERE logged.seq = parked.seq OFFSET 0)))`)
	// In a database that is not in UTF-8, earlier versions parked keys that are now hashed.
	b.Queue(`UPDATE {schema}.outbox_parked SET key = {schema}.outbox_key(textsend(key)), headers = {schema}.outbox_headers(textsend(key), headers)
		WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') AND key ~ '[^\x01-\x7f]'`)
	s.queueParkedTopics(b)
	var waiting []wire.Partition
	b.Queue(`WITH RECURSIVE hop AS (
			(SELECT topic, waits_for FROM {schema}.outbox_parked WHERE waits_for IS NOT NULL ORDER BY topic, waits_for LIMIT 1)
			UNION ALL
			SELECT next.* FROM hop, LATERAL (SELECT topic, waits_for FROM {schema}.outbox_parked
				WHERE waits_for IS NOT NULL AND (topic, waits_for) > (hop.topic, hop.waits_for) ORDER BY topic, waits_for LIMIT 1) next
		) SELECT * FROM hop`,
	).Each(func(row pg.Row) error {
		var p wire.Partition
		err := row.Scan(&p.Topic, &p.Index)
		waiting = append(waiting, p)
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return fmt.Errorf("find parked events: %w", err)
	}
	for _, p := range waiting {
		s.waitFor(p, errors.New("an earlier leader left events for it"))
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

// splitBehindParked takes out the events whose key has parked events. It asks the
// table, as there is no bound on the number of such keys.
func (s *sender) splitBehindParked(ctx context.Context, events eventlog.Page) (free eventlog.Page, behind []parking, err error) {
	if len(s.parkedTopics) == 0 {
		return events, nil, nil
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
		return events, nil, nil
	}
	waitsFor := map[eventlog.OrderKey]int32{}
	topics, keys := columns(ask)
	b := s.schema.Begin()
	b.Queue(`SELECT n - 1, coalesce(waits_for, $3) FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY wanted(topic, key, n),
		LATERAL (SELECT waits_for FROM {schema}.outbox_parked p WHERE p.topic = wanted.topic AND p.key = {schema}.outbox_key(wanted.key)
			ORDER BY p.topic, p.key, p.seq LIMIT 1) parked`, topics, keys, noPartition,
	).Each(func(row pg.Row) error {
		var i int
		var partition int32
		err := row.Scan(&i, &partition)
		waitsFor[eventlog.OrderKey{Topic: topics[i], Key: string(keys[i])}] = partition
		return err
	})
	s.queueParkedTopics(b)
	if err := b.Commit(ctx, s.db); err != nil {
		return eventlog.Page{}, nil, fmt.Errorf("find parked keys: %w", err)
	}
	if len(waitsFor) == 0 {
		return events, nil, nil
	}
	for i, seq := range events.Seqs {
		key, _ := eventlog.OrderKeyOf(&events.Records[i])
		if partition, held := waitsFor[key]; held {
			behind = append(behind, parking{seq: seq, record: &events.Records[i], waitsFor: partition})
		} else {
			free.Add(seq, events.Records[i])
		}
	}
	return free, behind, nil
}

// parking is an event that is to be parked.
type parking struct {
	seq      int64
	record   *wire.Record
	waitsFor int32
	// err is nil for an event that is only behind another of its key.
	err error
}

// parkings returns the events that a failure holds back.
func (f failure) parkings(events eventlog.Page) []parking {
	out := make([]parking, len(f.held))
	for n, i := range f.held {
		out[n] = parking{seq: events.Seqs[i], record: &events.Records[i], waitsFor: waitsFor(f.err)}
	}
	out[0].err = f.err
	return out
}

// waitsFor returns the partition that an error blames, or noPartition.
func waitsFor(err error) int32 {
	if wait, ok := errors.AsType[*wire.WaitError](err); ok {
		return wait.Partition.Index
	}
	return noPartition
}

// park copies events out of the log, so that the cursor can pass them. Their
// topic and headers are those that the relay's format gave them.
func (s *sender) park(ctx context.Context, events []parking) error {
	if len(events) == 0 {
		return nil
	}
	var (
		seqs            []int64
		topics, reasons []string
		keys, packed    [][]byte
		partitions      []int64
		// retryIn is zero for all but the refused events.
		retryIn []time.Duration
		refused []parking
	)
	waiting := map[wire.Partition]error{}
	retried := map[eventlog.OrderKey]bool{}
	for _, e := range events {
		var reason string
		var wait time.Duration
		if e.err != nil {
			reason = pg.Text(e.err.Error())
		}
		partition := wire.Partition{Topic: e.record.Topic, Index: e.waitsFor}
		switch {
		case e.waitsFor != noPartition:
			if waiting[partition] == nil {
				waiting[partition] = e.err
			}
		case e.err != nil:
			wait = max(parkedBackoff.After(1), s.retrySlots.next(e.record.Topic))
			refused = append(refused, e)
		default:
			key, _ := eventlog.OrderKeyOf(e.record)
			retried[key] = true
		}
		seqs, topics, reasons = append(seqs, e.seq), append(topics, e.record.Topic), append(reasons, reason)
		keys, packed = append(keys, e.record.Key), append(packed, eventlog.StoredHeaders(e.record))
		partitions, retryIn = append(partitions, int64(e.waitsFor)), append(retryIn, wait)
		s.parkedTopics[e.record.Topic] = true
	}
	b := s.lease.begin()
	// An event waits for what its key's parked events wait for, which may have changed since it
	// was asked. The sort has that looked up before the first row is inserted.
	b.Queue(`INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, key, headers, payload, waits_for, error, attempts, retry_at)
		SELECT seq, created_at, id, topic, key, headers, payload, nullif(waits_for, $8), nullif(reason, ''),
			(retry_in > '0')::integer, now() + nullif(retry_in, '0')
		FROM (
			SELECT seq, topic, stored.key, {schema}.outbox_headers(sent.key, headers) AS headers, reason, retry_in, coalesce((
				SELECT coalesce(p.waits_for, $8) FROM {schema}.outbox_parked p WHERE p.topic = sent.topic AND p.key = stored.key
				ORDER BY p.topic, p.key, p.seq LIMIT 1), waits_for) AS waits_for
			FROM unnest($1::bigint[], $2::text[], $3::bytea[], $4::bytea[], $5::bigint[], $6::text[], $7::interval[])
					sent(seq, topic, key, headers, waits_for, reason, retry_in),
				LATERAL (SELECT {schema}.outbox_key(sent.key) AS key OFFSET 0) stored
			ORDER BY waits_for, seq OFFSET 0
		) sent, LATERAL (SELECT created_at, id, payload FROM {schema}.outbox WHERE seq = sent.seq OFFSET 0) logged
		ON CONFLICT DO NOTHING`, seqs, topics, keys, packed, partitions, reasons, retryIn, noPartition)
	queueFirstDue(b, retried)
	if err := b.Commit(ctx, s.db); err != nil {
		return fmt.Errorf("park events: %w", err)
	}
	if len(refused) > 0 {
		s.logParked(refused[0].record, refused[0].err, len(refused))
	}
	for partition, cause := range waiting {
		s.waitFor(partition, cause)
	}
	if len(refused)+len(retried) > 0 {
		s.parked.Raise()
	}
	return nil
}

func (t *term) logParked(r *wire.Record, err error, keys int) {
	t.log.Warn("event is parked and holds back its key", "event_id", r.ID, "topic", r.Topic, "error", err, "keys", keys)
}

func columns(byKey map[eventlog.OrderKey]bool) (topics []string, keys [][]byte) {
	for k := range byKey {
		topics, keys = append(topics, k.Topic), append(keys, []byte(k.Key))
	}
	return topics, keys
}
