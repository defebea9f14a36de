package produce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxBatchBytes fits the default max.message.bytes of every Kafka version.
	maxBatchBytes = 1_000_000 - batchFraming
	// tooLargeMaxAge is how soon a topic whose limit was raised gets full batches.
	tooLargeMaxAge = time.Minute
)

// A queue holds what a sender has yet to send to one partition. The broker takes or
// refuses a batch as a whole, so the queue shrinks its batches until the record
// at fault stands alone.
type queue struct {
	name  string
	topic *senderTopic
	items []item
	// window limits the records in a batch while an invalid one is being looked
	// for. Zero is no limit.
	window int

	// In this round items[:batch] are sent. The first acked of them have arrived,
	// and err is why the next has not.
	batch, batchBytes int
	acked             int
	err               error
}

// prepare chooses the next batch, and reports whether there is one.
func (q *queue) prepare(maxBytes int) bool {
	q.items = slices.DeleteFunc(q.items, func(it item) bool { return it.ctx.Err() != nil })
	if len(q.items) == 0 {
		q.items, q.window = nil, 0
		return false
	}
	maxRecords := len(q.items)
	if q.window > 0 {
		maxRecords = min(maxRecords, q.window)
	}
	if q.topic.tooLarge > 0 && time.Since(q.topic.tooLargeAt) > tooLargeMaxAge {
		q.topic.tooLarge = 0
	} else if q.topic.tooLarge > 0 {
		maxBytes = min(maxBytes, q.topic.tooLarge/2)
	}

	q.batch, q.batchBytes, q.acked, q.err = 1, q.items[0].size(), 0, nil
	for q.batch < maxRecords && q.batchBytes+q.items[q.batch].size() <= maxBytes {
		q.batchBytes += q.items[q.batch].size()
		q.batch++
	}
	return true
}

// answer takes the outcome of the next record of the batch. It settles a success
// at once, so that a caller does not wait for the round's other partitions.
func (q *queue) answer(err error) {
	if q.err != nil {
		return
	}
	q.err = err
	if err == nil {
		q.items[q.acked].settle(nil)
		q.acked++
	}
}

// noteFailure is answer for a batch that has yet to be committed.
func (q *queue) noteFailure(err error) {
	if q.err == nil {
		q.err = err
	}
}

// review acts on the outcome of a round. It returns false after a failure that
// is not the fault of any record.
func (q *queue) review() (healthy bool) {
	q.items = q.items[q.acked:]
	alone := q.batch == 1

	switch err := q.err; {
	case err == nil:
		q.window *= 2
		if q.window > len(q.items) {
			q.window = 0
		}
	case errors.Is(err, context.Canceled), errors.Is(err, kgo.ErrClientClosed):
		// The sender took the batch back, and knows nothing new about it.
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		if q.topic.tooLarge == 0 || q.batchBytes < q.topic.tooLarge {
			q.topic.tooLarge, q.topic.tooLargeAt = q.batchBytes, time.Now()
		}
		if alone {
			q.refuseFirst(fmt.Errorf("a record of %d bytes is too large for topic %q: raise its max.message.bytes: %w", q.batchBytes, q.name, err))
		}
	case errors.Is(err, kerr.InvalidRecord), errors.Is(err, kerr.CorruptMessage):
		q.window = max(1, q.batch/2)
		if alone {
			q.refuseFirst(fmt.Errorf("topic %q does not take this record (a compacted topic needs a key): %w", q.name, err))
		}
	case topicRefusal(q.name, err) != nil:
		q.failAll(topicRefusal(q.name, err))
		// A client that was denied a producer id never asks again.
		return !errors.Is(err, kerr.ClusterAuthorizationFailed)
	default:
		q.failAll(fmt.Errorf("kafka: send to topic %q: %w", q.name, err))
		return false
	}
	return true
}

// refuseFirst refuses the first record and holds back the rest of its key.
func (q *queue) refuseFirst(err error) {
	first := q.items[0]
	q.items = q.items[1:]
	if key := first.record().Key; key != nil {
		q.items = slices.DeleteFunc(q.items, func(it item) bool {
			held := it.attempt == first.attempt && bytes.Equal(it.record().Key, key)
			if held {
				it.settle(errHeld)
			}
			return held
		})
	}
	first.settle(refuse(err))
}

func (q *queue) failAll(err error) {
	for _, it := range q.items {
		it.settle(err)
	}
	q.items = nil
}
