package kafka

import (
	"bytes"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/wire"
)

const (
	// taskOverhead is what a task takes in memory besides its bytes. Counting it
	// bounds the number of records read ahead as well as their size.
	taskOverhead = 256
	// worthBorrowing is the size from which a payload is not copied at once.
	worthBorrowing = 2 << 10
)

// A task is a record that has been fetched and not yet acked.
type task struct {
	wire.Received
	// payloadMu guards Payload.
	payloadMu sync.Mutex
	epoch     int32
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

// An intake turns polled records into tasks. A record shares its memory with a whole
// fetch, so a stuck one would keep megabytes alive and must be copied. The copy of
// a large payload is put off until the next poll, by when it has often been acked.
type intake struct {
	// borrowers are the tasks of the last poll whose payloads are still in its memory.
	borrowers []*task
	scratch   []byte
}

// letGo leaves no task holding on to an earlier poll.
func (in *intake) letGo() {
	for _, t := range in.borrowers {
		t.payloadMu.Lock()
		t.Payload = bytes.Clone(t.Payload)
		t.payloadMu.Unlock()
	}
	in.borrowers = nil
}

func (in *intake) tasks(records []*kgo.Record) []*task {
	tasks := make([]*task, len(records))
	for i, r := range records {
		in.scratch = append(in.scratch[:0], r.Key...)
		for _, h := range r.Headers {
			in.scratch = headers.Append(in.scratch, h.Key, h.Value)
		}
		text := string(in.scratch)
		t := &task{
			Received: wire.Received{
				Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(),
				Key: text[:len(r.Key)], Headers: text[len(r.Key):], HeaderCount: len(r.Headers), Payload: r.Value,
			},
			epoch: r.LeaderEpoch,
			cost:  taskOverhead + len(text) + len(r.Value),
		}
		if len(r.Value) < worthBorrowing {
			t.Payload = bytes.Clone(r.Value)
		} else {
			in.borrowers = append(in.borrowers, t)
		}
		tasks[i] = t
	}
	return tasks
}

// message returns a new message each time, so that nothing a handler did to one
// delivery shows in the next.
func (t *task) message() *message.Message {
	t.payloadMu.Lock()
	defer t.payloadMu.Unlock()
	msg := t.Message()
	msg.Payload = bytes.Clone(msg.Payload)
	return msg
}

// dropPayload follows an Ack, and spares the intake a copy.
func (t *task) dropPayload() {
	t.payloadMu.Lock()
	defer t.payloadMu.Unlock()
	t.Payload = nil
}
