package store

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
)

// Content is a message as it arrived.
type Content struct {
	UUID     string
	Metadata message.Metadata
	Payload  []byte
}

// Message returns a new message that shares the content's metadata and payload.
func (c Content) Message() *message.Message {
	msg := message.NewMessage(c.UUID, c.Payload)
	msg.Metadata = c.Metadata
	return msg
}

// Progress is how far a message has come.
type Progress struct {
	// KnownNew: it was found not to be a repeat when it arrived, or a person has said so.
	// No claim of its id is pruned while it is stored, so its age does not matter.
	KnownNew bool
	// Reached: an attempt got as far as the function that has the transaction.
	Reached bool
}

// Entry is a message to store.
type Entry struct {
	Content
	Event
	Progress
	Key string
	// Failure is zero for a message that only waits its turn.
	Failure retry.Failure
	// Suspect: a process died while handling it.
	Suspect bool
}

// Add stores entries, in order, behind those of their keys. If one of them is stored
// already it stores none, and fails with a pg.Conflict.
func (q Queue) Add(ctx context.Context, entries []Entry) error {
	return q.add(ctx, q.Schema.Begin(), entries)
}

// ClaimAndAdd is Add for a store-first queue, whose claims say that a message was stored.
func (q Queue) ClaimAndAdd(ctx context.Context, entries []Entry) error {
	b := q.Schema.Begin()
	claim := q.Claim(eventsOf(entries), 0)
	b.Queue(claim.SQL, claim.Args...)
	return q.add(ctx, b, entries)
}

func eventsOf(entries []Entry) []*Event {
	events := make([]*Event, len(entries))
	for i := range entries {
		events[i] = &entries[i].Event
	}
	return events
}

func (q Queue) add(ctx context.Context, b *pg.Batch, entries []Entry) error {
	var (
		lanes                       []Lane
		keys, reasons               []string
		uuids, packed, payloads     [][]byte
		attempts, waits             []int64
		knownNew, reached, suspects []bool
	)
	for _, e := range entries {
		lanes = append(lanes, q.Lane(e.Key, e.ID))
		keys = append(keys, KeyText(e.Key))
		reasons = append(reasons, reason(e.Failure))
		uuids = append(uuids, []byte(e.UUID))
		packed = append(packed, headers.Pack(e.Metadata))
		payloads = append(payloads, e.Payload)
		attempts = append(attempts, int64(e.Failure.Attempts))
		waits = append(waits, waitMicros(e.Failure))
		knownNew = append(knownNew, e.KnownNew)
		reached = append(reached, e.Reached)
		suspects = append(suspects, e.Suspect)
	}
	ids, times, fingerprints, positions := columns(eventsOf(entries))
	// The update changes nothing, but locks a lane that is already there.
	b.Queue(`INSERT INTO {schema}.inbox_lanes (lane, consumer, handler, topic, crashes, careful)
		SELECT lane, $1, $2, $3, bool_or(suspect)::int * $6, bool_or(suspect)::int
		FROM unnest($4::bytea[], $5::boolean[]) e(lane, suspect) GROUP BY lane ORDER BY lane
		ON CONFLICT (lane) DO UPDATE SET careful = 0 WHERE false`,
		q.Name, q.Handler, q.Topic, array(lanes), suspects, suspectCrashes)
	q.checkFence(b)
	b.Queue(`INSERT INTO {schema}.inbox (consumer, handler, topic, retention, lane, event_id, event_time, fingerprint, position,
			key, uuid, headers, payload, attempts, vouched, reached, error, failed_at, due_at)
		SELECT $1, $2, $3, $4::interval, lane, id, at, fingerprint, nullif(place, ''),
			nullif(key, ''), uuid, headers, payload, attempts, vouched, reached,
			nullif(error, ''), CASE WHEN error <> '' OR attempts > 0 THEN now() END, `+dueAfterWait+`
		FROM unnest($5::bytea[], $6::text[], $7::timestamptz[], $8::bigint[], $9::text[], $10::text[], $11::bytea[], $12::bytea[], $13::bytea[],
			$14::bigint[], $15::boolean[], $16::boolean[], $17::text[], $18::bigint[])
			WITH ORDINALITY e(lane, id, at, fingerprint, place, key, uuid, headers, payload, attempts, vouched, reached, error, wait, n)
		ORDER BY n`,
		q.Name, q.Handler, q.Topic, q.Retention, array(lanes), ids, times, fingerprints, positions,
		keys, uuids, packed, payloads, attempts, knownNew, reached, reasons, waits)
	refresh(b, lanes)
	// The messages are acked next, so a synchronous standby must have them.
	return Raced(b.CommitConfirmed(ctx, q.DB, func() bool { return true }))
}

func reason(f retry.Failure) string {
	if f.Err == nil {
		return ""
	}
	return pg.Text(f.Err.Error())
}

// waitMicros returns the column wait of dueAfterWait.
func waitMicros(f retry.Failure) int64 {
	if f.Dead {
		return -1
	}
	return f.Wait.Microseconds()
}

const dueAfterWait = `CASE WHEN wait >= 0 THEN now() + wait * interval '1 microsecond' END`

// bytesPerUnit is how much payload counts as one more message against the inbox's bound.
const bytesPerUnit = 10_000

// Units returns what a message counts against the inbox's bound.
func (c Content) Units() int { return 1 + len(c.Payload)/bytesPerUnit }

// Units returns what the handler's stored messages count, reading at most limit of them.
func (q Queue) Units(ctx context.Context, limit int) (units int, err error) {
	b := q.Schema.Snapshot()
	b.Queue(`SELECT count(*) + coalesce(sum(length(payload) / $4), 0) FROM (
		SELECT payload FROM {schema}.inbox WHERE consumer COLLATE "POSIX" = $1 AND handler = $2 LIMIT $3::bigint) m`,
		q.Name, q.Handler, limit, bytesPerUnit).Scan(&units)
	err = b.Commit(ctx, q.DB)
	return units, err
}
