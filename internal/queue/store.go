package queue

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
)

// History is what is known of a message beyond its content.
type History struct {
	// Vouched: it was found not to be a repeat when it arrived, or a person has
	// said so. Its claim is not pruned while it is stored, so its age is no matter.
	Vouched bool
	// Reached: an attempt got as far as the function that has the transaction.
	Reached bool
}

// Content is a message as the table holds it.
type Content struct {
	uuid             string
	headers, payload []byte
}

// ContentOf returns msg as it is now. Only the payload's bytes are shared.
func ContentOf(msg *message.Message) Content {
	return Content{msg.UUID, headers.Pack(msg.Metadata), msg.Payload}
}

// IsZero reports whether c is no message's.
func (c Content) IsZero() bool { return c.headers == nil }

// Entry is a message to store.
type Entry struct {
	Content
	Key   string
	Event claims.Event
	History
	// Failure is zero for a message that only waits its turn.
	Failure Failure
	// Suspect: a process died while handling it.
	Suspect bool
}

// Store adds to b the storing of entries, in order, behind those of their keys.
// One that is already stored is left as it is.
func (q Queue) Store(b *pg.Batch, entries []Entry) {
	var (
		lanes                      []Lane
		ids, keys, errs            []string
		uuids, packed, payloads    [][]byte
		times                      []*time.Time
		attempts, waits            []int64
		vouched, reached, suspects []bool
	)
	for _, e := range entries {
		key, reason, wait := e.Key, "", e.Failure.Wait.Microseconds()
		if e.Failure.Err != nil {
			reason = pg.Text(e.Failure.Err.Error())
		}
		if e.Failure.Dead {
			wait = -1
		}
		lanes, ids, times = append(lanes, q.Lane(key, e.Event.ID)), append(ids, e.Event.ID), append(times, e.Event.Time)
		keys, errs = append(keys, KeyText(key)), append(errs, reason)
		uuids, packed = append(uuids, []byte(e.uuid)), append(packed, e.headers)
		payloads = append(payloads, e.payload)
		attempts, waits = append(attempts, int64(e.Failure.Attempts)), append(waits, wait)
		vouched, reached, suspects = append(vouched, e.Vouched), append(reached, e.Reached), append(suspects, e.Suspect)
	}
	// The update changes nothing, but locks a lane that is already there.
	b.Queue(`INSERT INTO {schema}.inbox_lanes (lane, consumer, handler, topic, crashes, careful)
		SELECT lane, $1, $2, $3, bool_or(suspect)::int * $6, bool_or(suspect)::int
		FROM unnest($4::bytea[], $5::boolean[]) e(lane, suspect) GROUP BY lane ORDER BY lane
		ON CONFLICT (lane) DO UPDATE SET careful = 0 WHERE false`,
		q.Consumer, q.Handler, q.Topic, array(lanes), suspects, suspectCrashes)
	b.Queue(`INSERT INTO {schema}.inbox (consumer, handler, topic, lane, event_id, event_time, key, uuid, headers, payload,
			attempts, vouched, reached, error, failed_at, due_at, retention)
		SELECT $1, $2, $3, lane, id, at, nullif(key, ''), uuid, headers, payload,
			attempts, vouched, reached, nullif(error, ''), CASE WHEN error <> '' OR attempts > 0 THEN now() END,
			CASE WHEN wait >= 0 THEN now() + wait * interval '1 microsecond' END, $16::interval
		FROM unnest($4::bytea[], $5::text[], $6::timestamptz[], $7::text[], $8::bytea[], $9::bytea[], $10::bytea[],
			$11::bigint[], $12::boolean[], $13::boolean[], $14::text[], $15::bigint[])
			WITH ORDINALITY e(lane, id, at, key, uuid, headers, payload, attempts, vouched, reached, error, wait, n)
		ORDER BY n ON CONFLICT DO NOTHING`,
		q.Consumer, q.Handler, q.Topic, array(lanes), ids, times, keys, uuids, packed, payloads, attempts, vouched, reached, errs, waits,
		q.Retention)
	refresh(b, lanes)
}
