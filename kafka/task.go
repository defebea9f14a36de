package kafka

import (
	"bytes"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/kafka/internal/wire"
)

// What a task and a header take in memory besides their bytes. Counting these
// bounds the number of records read ahead as well as their size.
const (
	taskOverhead   = 256
	headerOverhead = 32
)

// A task is a record that has been fetched and not yet acked.
type task struct {
	wire.Received
	epoch int32
	// cost is the memory that the task holds.
	cost  int
	nacks int

	partition *partition
	turn      uint64
	// older and newer link a partition's tasks in the order of the log.
	older, newer *task
	// follower is the next task of the same key.
	follower *task
}

// newTask copies r, which shares its memory with a whole fetch: one stuck record
// would keep megabytes alive.
func newTask(r *kgo.Record) *task {
	size := len(r.Key)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	var text strings.Builder
	text.Grow(size)
	headers := make([]wire.Header, len(r.Headers))
	text.Write(r.Key)
	key := text.String()
	for i, h := range r.Headers {
		name, value := text.Len(), text.Len()+len(h.Key)
		text.WriteString(h.Key)
		text.Write(h.Value)
		headers[i] = wire.Header{Name: text.String()[name:value], Value: text.String()[value:]}
	}
	return &task{
		Received: wire.Received{
			Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp,
			Key: key, Headers: headers, Payload: bytes.Clone(r.Value),
		},
		epoch: r.LeaderEpoch,
		cost:  taskOverhead + headerOverhead*len(headers) + size + len(r.Value),
	}
}
