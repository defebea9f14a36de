package produce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

// Upper bounds of what Kafka's format adds to a batch, and to each record in it.
const (
	batchFraming  = 70
	recordFraming = 32
)

// A call holds the records of one Publish or PublishBatch, and what became of
// each. The bytes are a copy: when a call is abandoned franz-go may still be
// reading them, while the caller is free to reuse its own.
type call struct {
	records []kgo.Record
	sizes   []int
	// partitions has each record's latest, where franz-go cannot write to it.
	partitions []int32
	headers    []kgo.RecordHeader
	bytes      []byte

	mu   sync.Mutex
	errs []error
}

var callPool = sync.Pool{New: func() any { return new(call) }}

// newCall copies records into slabs, refuses those that are too large, and holds
// back what follows them in their keys.
func newCall(records []wire.Record, maxRecordBytes int) *call {
	c := callPool.Get().(*call)
	c.records = slices.Grow(c.records[:0], len(records))[:len(records)]
	c.sizes, c.errs, c.partitions = c.sizes[:0], c.errs[:0], c.partitions[:0]

	type topicKey struct{ topic, key string }
	var held map[topicKey]bool
	var bytes, headers int
	for i := range records {
		r := &records[i]
		size, err := wireSize(r), errUnsent
		switch {
		case held != nil && held[topicKey{r.Topic, string(r.Key)}]:
			err = errHeld
		case size > maxRecordBytes:
			err = refuse(fmt.Errorf("the record is %d bytes and MaxRecordBytes is %d: send less, or raise it and the topic's max.message.bytes", size, maxRecordBytes))
			if held == nil {
				held = map[topicKey]bool{}
			}
			held[topicKey{r.Topic, string(r.Key)}] = len(r.Key) > 0
		default:
			bytes, headers = bytes+size, headers+len(r.Headers)
		}
		c.sizes, c.errs = append(c.sizes, size), append(c.errs, err)
		c.partitions = append(c.partitions, wire.UnknownPartition)
	}

	c.bytes, c.headers = slices.Grow(c.bytes[:0], bytes), slices.Grow(c.headers[:0], headers)
	for i := range records {
		if errors.Is(c.errs[i], errUnsent) {
			c.copyRecord(&c.records[i], &records[i])
		}
	}
	return c
}

func wireSize(r *wire.Record) int {
	size := recordFraming + len(r.Key) + len(r.Payload)
	for _, h := range r.Headers {
		size += kbin.VarlongLen(int64(len(h.Key))) + len(h.Key) + kbin.VarlongLen(int64(len(h.Value))) + len(h.Value)
	}
	return size
}

func (c *call) copyRecord(to *kgo.Record, from *wire.Record) {
	first := len(c.headers)
	for _, h := range from.Headers {
		if h.Key != wire.MetaPosition {
			c.headers = append(c.headers, kgo.RecordHeader{Key: h.Key, Value: c.copyBytes(h.Value)})
		}
	}
	*to = kgo.Record{Topic: from.Topic, Value: c.copyBytes(from.Payload), Headers: c.headers[first:]}
	if len(from.Key) > 0 {
		to.Key = c.copyBytes(from.Key)
	}
}

// copyBytes keeps nil apart from empty, as Kafka does.
func (c *call) copyBytes(b []byte) []byte {
	if b == nil {
		return nil
	}
	first := len(c.bytes)
	c.bytes = append(c.bytes, b...)
	return c.bytes[first:]
}

// finish reports whether every record has its final outcome. No sender may be working on c.
func (c *call) finish() (errs []error, final bool) {
	if slices.ContainsFunc(c.errs, worthRetrying) {
		return nil, false
	}
	return cloneIfFailed(c.errs), true
}

// release follows a finish that was final. c must not be used again.
func (c *call) release() { callPool.Put(c) }

// troubledTopics returns the topics of the records that are to be tried again.
func (c *call) troubledTopics() map[string]bool {
	topics := map[string]bool{}
	for i, err := range c.errs {
		if worthRetrying(err) {
			topics[c.records[i].Topic] = true
		}
	}
	return topics
}

// abandon returns the outcomes so far, with reason for the records that have
// none. A sender may still hold c, so it does not go back to the pool.
func (c *call) abandon(reason, connectionErr error) []error {
	c.mu.Lock()
	errs := cloneIfFailed(c.errs)
	c.mu.Unlock()

	var last, explained error
	for i, err := range errs {
		if !worthRetrying(err) {
			continue
		}
		if !errors.Is(err, last) {
			last, explained = err, explain(reason, err, connectionErr)
		}
		errs[i] = explained
	}
	return errs
}

func explain(reason, lastErr, connectionErr error) error {
	if connectionErr != nil {
		lastErr = connectionErr
	}
	if errors.Is(lastErr, errUnsent) {
		return reason
	}
	return fmt.Errorf("%w; last error: %w", reason, lastErr)
}

func cloneIfFailed(errs []error) []error {
	if slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		return slices.Clone(errs)
	}
	return nil
}

// An attempt is one try at the records of a call that have no final outcome.
type attempt struct {
	ctx      context.Context
	call     *call
	indexes  []int
	progress *progress
	// unsettled is guarded by call.mu. done is closed when it reaches zero.
	unsettled int
	done      chan struct{}
}

// An item is one record of an attempt. Once it is settled its call may be
// reused, so it must not be touched again.
type item struct {
	*attempt
	index int
}

func (it item) record() *kgo.Record { return &it.call.records[it.index] }
func (it item) size() int           { return it.call.sizes[it.index] }

func (it item) settle(err error) {
	if err == nil {
		it.progress.Add(1)
	}
	it.call.mu.Lock()
	it.call.errs[it.index] = err
	it.unsettled--
	last := it.unsettled == 0
	it.call.mu.Unlock()
	if last {
		close(it.done)
	}
}
