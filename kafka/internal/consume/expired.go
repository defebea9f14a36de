package consume

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// logStartTimeout bounds how long new partitions wait for the question where their
// logs start. A partition without an answer is checked with its first records.
const logStartTimeout = time.Second

// earliest is the timestamp that asks a broker for the start of a log.
const earliest = -2

// offsetsFetched notes where the group left off in its new partitions, and reports at
// once what has expired since. A fetch would show that only if a record is left.
func (m *member) offsetsFetched(ctx context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) error {
	if err := m.starts.move(ctx, client, fetched); err != nil {
		return err
	}
	ask := kmsg.ListOffsetsRequestTopic{Topic: m.topic}
	for _, topic := range fetched.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 || p.Offset < 0 {
				continue
			}
			m.dispatcher.startAt(p.Partition, kgo.EpochOffset{Epoch: p.LeaderEpoch, Offset: p.Offset})
			ask.Partitions = append(ask.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: earliest,
			})
		}
	}
	if len(ask.Partitions) > 0 {
		m.checkLogStarts(ctx, client, ask)
	}
	return nil
}

func (m *member) checkLogStarts(ctx context.Context, client *kgo.Client, ask kmsg.ListOffsetsRequestTopic) {
	ctx, cancel := context.WithTimeout(ctx, logStartTimeout)
	defer cancel()
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{ask}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode == 0 {
				m.skipExpired(p.Partition, p.Offset)
			}
		}
	}
}

// skipExpired reports the unread records before logStart, and moves past them.
func (m *member) skipExpired(partition int32, logStart int64) {
	next, skipped := m.dispatcher.skipTo(partition, logStart)
	if skipped {
		m.expired.Report(partition, next, logStart)
	}
}

// startAt gives a partition that has read nothing the group's committed position.
func (d *dispatcher) startAt(id int32, committed kgo.EpochOffset) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if a := d.assigned[id]; a != nil && a.end.Offset < 0 {
		a.end = committed
	}
}

// skipTo moves the end of what a partition has read up to offset. It returns the
// end before that, and whether it moved. A new group has no end, and misses nothing.
func (d *dispatcher) skipTo(id int32, offset int64) (from int64, moved bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.assigned[id]
	if a == nil || a.end.Offset < 0 || a.end.Offset >= offset {
		return 0, false
	}
	from = a.end.Offset
	a.end.Offset = offset
	return from, true
}
