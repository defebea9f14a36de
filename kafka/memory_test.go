package kafka_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// It measures the heap, and so does not run in parallel.
func TestCompressedBacklogsOfSeveralTopicsStayNearOneBudget(t *testing.T) {
	const budget, perTopic = 4 << 20, 300
	topics := []string{"a", "b", "c", "d"}
	b, _ := fakeBroker(t, 1, kfake.NumBrokers(2), kfake.SeedTopics(2, topics...))
	producer := b.client(kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(250_000))
	payload := make([]byte, 100_000)
	for _, topic := range topics {
		records := make([]*kgo.Record, perTopic)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Key: fmt.Append(nil, i), Value: payload}
		}
		require.NoError(t, producer.ProduceSync(bounded(t), records...).FirstErr())
	}

	var log logbook
	before := liveHeap()
	sub := b.subscriber(kafka.SubscriberConfig{BufferBytes: budget, Logger: log.logger()})
	var subscriptions []<-chan *message.Message
	for _, topic := range topics {
		messages, err := sub.Subscribe(t.Context(), topic)
		require.NoError(t, err)
		testenv.Await(t, messages).Ack()
		subscriptions = append(subscriptions, messages)
	}

	// The other topics are stuck, with their buffers full, while the last is read.
	for i := range perTopic - 1 {
		if i%100 == 0 {
			require.Less(t, liveHeap()-before, int64(8*budget))
		}
		testenv.Await(t, subscriptions[len(topics)-1]).Ack()
	}
	require.Empty(t, log.String())
}
