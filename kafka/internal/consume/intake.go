package consume

import (
	"bytes"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

// minBorrowed is the size from which saving a copy of a payload shows in benchmarks.
const minBorrowed = 32 << 10

// An intake turns polled records into tasks. A record shares its memory with a whole
// fetch, so a stuck one would keep megabytes alive and must be copied. The copy of
// a large payload is put off until the next poll, by when it has often been acked.
type intake struct {
	decoder wire.Decoder
	// borrowers are the tasks of the last poll whose payloads are still in its memory.
	borrowers []*task
}

// tasks leaves out transaction markers.
func (in *intake) tasks(records []*kgo.Record) []*task {
	tasks := make([]*task, 0, len(records))
	for _, r := range records {
		if !r.Attrs.IsControl() {
			tasks = append(tasks, in.task(r))
		}
	}
	return tasks
}

func (in *intake) task(r *kgo.Record) *task {
	for _, h := range r.Headers {
		in.decoder.Header(h.Key, h.Value)
	}
	origin := wire.Origin{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp}
	t := &task{
		record:   in.decoder.Record(origin, r.Key, r.Value),
		position: kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset},
	}
	t.cost = taskOverhead + t.record.Size()
	if len(r.Value) < minBorrowed {
		t.record.Payload = bytes.Clone(r.Value)
	} else {
		in.borrowers = append(in.borrowers, t)
	}
	return t
}

// copyBorrowed leaves no task holding on to an earlier poll. mu guards the tasks.
func (in *intake) copyBorrowed(mu sync.Locker) {
	for _, t := range in.borrowers {
		mu.Lock()
		t.record.Payload = bytes.Clone(t.record.Payload)
		mu.Unlock()
	}
	in.borrowers = nil
}
