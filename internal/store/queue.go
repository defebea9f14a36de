package store

import (
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
)

// Queue is the claims of one handler of a consumer, and its stored messages from one topic.
type Queue struct {
	*Consumer
	// Handler and Topic have been through pg.Name.
	Handler, Topic string
	// fence is nil unless the queue comes from [Queue.Fenced].
	fence *fence
}

// storeFirst starts the Handler of a queue that is written by a Publisher.
const storeFirst = "(inbox) "

// StoreFirst returns the queue that a topic's messages are published to.
func (c *Consumer) StoreFirst(topic string) Queue {
	return Queue{Consumer: c, Handler: storeFirst + pg.Name(topic), Topic: pg.Name(topic)}
}

// IsStoreFirst reports whether a handler's name is that of a queue which a Publisher writes.
func IsStoreFirst(handler string) bool { return strings.HasPrefix(handler, storeFirst) }

// Check fails if the consumer's tables are missing or may not be used, but not for an outage.
func (c *Consumer) Check(ctx context.Context) error {
	b := c.Schema.Begin()
	b.Queue(`SET LOCAL lock_timeout = '500ms'`)
	b.Queue(lookUpSQL, c.Name, "", []string{}, [][]byte{{}}, []string{""})
	forgetOldNotes(b)
	b.Queue(`SELECT` + recordTables + ` LIMIT 0`)
	if err := b.Commit(ctx, c.DB); pg.Misconfigured(err) {
		return err
	}
	return nil
}

// Report logs a failure that has been recorded.
func (q Queue) Report(id string, f retry.Failure) {
	log := q.Log.With("handler", q.Handler, "topic", q.Topic, "event_id", id, "attempts", f.Attempts, "error", f.Err)
	if f.Dead {
		log.Error("message is a dead letter and holds back its key")
	} else {
		log.Warn("message failed and will be tried again", "in", f.Wait.Round(time.Millisecond))
	}
}

// Lane identifies the stored messages that must stay in order: those of one key, or one
// message that has no key.
type Lane [16]byte

// Lane returns the lane of a message.
func (q Queue) Lane(key, id string) Lane {
	var buf [256]byte
	fields := headers.Append(headers.Append(buf[:0], q.Name, q.Handler), q.Topic, key)
	if key == "" {
		fields = append(fields, id...)
	}
	sum := sha256.Sum256(fields)
	return Lane(sum[:16])
}

func array(lanes []Lane) [][]byte {
	out := make([][]byte, len(lanes))
	for i := range lanes {
		out[i] = lanes[i][:]
	}
	return out
}

// lock comes before any change to stored messages. The order prevents deadlocks.
func lock(b *pg.Batch, lanes []Lane) {
	b.Queue(`SELECT FROM {schema}.inbox_lanes WHERE lane = ANY($1::bytea[]) ORDER BY lane FOR UPDATE`, array(lanes))
}

// inLane is the messages of the lane l. Starting at done_through skips the index entries of
// deleted messages, which stay for as long as someone's snapshot is open.
const inLane = `FROM {schema}.inbox m WHERE m.lane = l.lane AND m.seq > l.done_through`

const headDue = `(SELECT due_at ` + inLane + ` ORDER BY seq LIMIT 1)`

// refresh comes after any change to stored messages. It finds each lane's first message by
// query, since a hand-over from one message to the next would miss one stored at that moment.
func refresh(b *pg.Batch, lanes []Lane) {
	dropEmpty(b, lanes)
	b.Queue(`UPDATE {schema}.inbox_lanes l SET due_at = `+headDue+`
		WHERE lane = ANY($1::bytea[]) AND holder IS NULL AND due_at IS DISTINCT FROM `+headDue, array(lanes))
}

func dropEmpty(b *pg.Batch, lanes []Lane) {
	b.Queue(`DELETE FROM {schema}.inbox_lanes l WHERE lane = ANY($1::bytea[]) AND NOT EXISTS (SELECT `+inLane+` OFFSET 0)`, array(lanes))
}
