// Package queue owns the inbox's tables: it stores messages by key, and feeds
// them back in order.
package queue

import (
	"crypto/sha256"
	"strings"

	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
)

// Queue is the stored messages of one handler of a consumer, from one topic.
type Queue struct {
	*claims.Ledger
	// Handler and Topic have been through pg.Name.
	Handler, Topic string
}

// storeFirst starts the Handler of a queue that is written by a Publisher.
const storeFirst = "(inbox) "

// StoreFirst returns the queue that a topic's messages are published to.
func StoreFirst(ledger *claims.Ledger, topic string) Queue {
	return Queue{ledger, storeFirst + pg.Name(topic), pg.Name(topic)}
}

// StoreFirst reports whether the queue is written by a Publisher.
func (q Queue) StoreFirst() bool { return strings.HasPrefix(q.Handler, storeFirst) }

// Lane identifies the messages that must stay in order.
type Lane [16]byte

// Lane returns the lane of a message.
func (q Queue) Lane(key, id string) Lane {
	var buf [256]byte
	fields := headers.Append(headers.Append(buf[:0], q.Consumer, q.Handler), q.Topic, key)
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

const headDue = `(SELECT due_at FROM {schema}.inbox m WHERE m.lane = l.lane ORDER BY seq LIMIT 1)`

// refresh comes after. It finds each lane's first message by query, since a
// hand-over from one message to the next would miss one stored at that moment.
func refresh(b *pg.Batch, lanes []Lane) {
	b.Queue(`DELETE FROM {schema}.inbox_lanes l WHERE lane = ANY($1::bytea[])
		AND NOT EXISTS (SELECT FROM {schema}.inbox m WHERE m.lane = l.lane OFFSET 0)`, array(lanes))
	b.Queue(`UPDATE {schema}.inbox_lanes l SET due_at = `+headDue+`
		WHERE lane = ANY($1::bytea[]) AND holder IS NULL AND due_at IS DISTINCT FROM `+headDue, array(lanes))
}
