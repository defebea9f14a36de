package wmkafka

import (
	"context"
	"errors"
	"slices"

	"github.com/IBM/sarama"

	"github.com/millrace-go/millrace/internal/flow"
)

// A topicLog asks the brokers what sarama's consumer keeps to itself.
type topicLog struct {
	client       sarama.Client
	group, topic string
}

// start returns the oldest offset that a partition still has.
func (l topicLog) start(partition int32) (int64, error) {
	return l.client.GetOffset(l.topic, partition, sarama.OffsetOldest)
}

// committed returns the group's offset, which is negative if it has none.
func (l topicLog) committed(partition int32) (int64, error) {
	// The admin shares the client, and so is not closed.
	admin, err := sarama.NewClusterAdminFromClient(l.client)
	if err != nil {
		return 0, err
	}
	offsets, err := admin.ListConsumerGroupOffsets(l.group, map[string][]int32{l.topic: {partition}})
	if err != nil {
		return 0, err
	}
	block := offsets.GetBlock(l.topic, partition)
	if block == nil {
		return 0, sarama.ErrIncompleteResponse
	}
	return block.Offset, asError(block.Err)
}

// Backlog implements [flow.Log]. sarama takes no context, so ctx is heeded between partitions.
func (l topicLog) Backlog(ctx context.Context) (flow.Backlog, error) {
	partitions, err := l.client.Partitions(l.topic)
	if err != nil {
		return flow.Backlog{}, err
	}
	spans := flow.Spans{}
	for _, id := range partitions {
		committed, committedErr := l.committed(id)
		start, startErr := l.start(id)
		end, endErr := l.client.GetOffset(l.topic, id, sarama.OffsetNewest)
		if err := errors.Join(committedErr, startErr, endErr, ctx.Err()); err != nil {
			return flow.Backlog{}, err
		}
		spans[id] = flow.Span{From: max(committed, start), To: end}
	}
	return flow.Backlog{Spans: spans}, nil
}

// endOfMarkers returns the offset after the transaction markers and aborted records that
// begin at from. It reads one fetch, so it may stop short.
func (l topicLog) endOfMarkers(partition int32, from int64) (int64, error) {
	block, err := l.fetch(partition, from)
	if err != nil {
		// The leader may have changed.
		_ = l.client.RefreshMetadata(l.topic)
		return from, err
	}
	aborted := block.AbortedTransactions
	for _, records := range block.RecordsSet {
		batch := records.RecordBatch
		if batch == nil || batch.PartialTrailingRecord {
			break
		}
		includesBatch := func(tx *sarama.AbortedTransaction) bool {
			return batch.IsTransactional && tx.ProducerID == batch.ProducerID && tx.FirstOffset <= batch.LastOffset()
		}
		switch {
		case batch.Control:
			// The marker ends its producer's transaction. The next may commit.
			aborted = slices.DeleteFunc(aborted, includesBatch)
		case batch.LastOffset() >= from && !slices.ContainsFunc(aborted, includesBatch):
			return from, nil
		}
		from = max(from, batch.LastOffset()+1)
	}
	return from, nil
}

func (l topicLog) fetch(partition int32, from int64) (*sarama.FetchResponseBlock, error) {
	const (
		// version is the first that can fetch zstd. Brokers have it from 2.1 on.
		version  = 10
		maxBytes = 256 << 10
	)
	leader, err := l.client.Leader(l.topic, partition)
	if err != nil {
		return nil, err
	}
	req := &sarama.FetchRequest{Version: version, MaxBytes: maxBytes, Isolation: sarama.ReadCommitted, SessionEpoch: -1}
	req.AddBlock(l.topic, partition, from, maxBytes, -1)
	resp, err := leader.Fetch(req)
	if err != nil {
		// A closed connection is opened again on its next use.
		_ = leader.Close()
		return nil, err
	}
	block := resp.GetBlock(l.topic, partition)
	if block == nil {
		return nil, sarama.ErrIncompleteResponse
	}
	return block, asError(block.Err)
}

func asError(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return code
}
