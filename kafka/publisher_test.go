package kafka_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func TestPublishWritesTheWireFormat(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	msg := keyed("id-1", "order-1", []byte("\x00\xff"))
	msg.Metadata.Set("tenant", "\xfe")
	msg.Metadata.Set(millrace.MetaTime, "2001-02-03T04:05:06Z")
	msg.Metadata.Set(millrace.MetaPosition, "elsewhere/0/1")
	msg.Metadata.Set(millrace.HeaderID, "an impostor")
	start := time.Now().Truncate(time.Millisecond)
	pub := b.publisher(kafka.PublisherConfig{})
	require.NoError(t, pub.Publish(topic))
	require.NoError(t, pub.Publish(topic, msg, keyed("tombstone", "", nil), keyed("empty", "", []byte{})))

	got := b.read(topic)
	require.Len(t, got, 3)
	require.Equal(t, "order-1", string(got[0].Key))
	require.Equal(t, "\x00\xff", string(got[0].Value))
	require.Len(t, got[0].Headers, 4)
	require.Equal(t, map[string]string{
		millrace.HeaderID: "id-1", millrace.MetaKey: "order-1", millrace.MetaTime: "2001-02-03T04:05:06Z", "tenant": "\xfe",
	}, headers(got[0]))
	require.WithinRange(t, got[0].Timestamp, start, time.Now())
	require.Nil(t, got[1].Key)
	require.Nil(t, got[1].Value)
	require.Equal(t, []byte{}, got[2].Value)
}

func TestWritesWaitForAllReplicasAndSurviveALostAcknowledgement(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	// The broker appends the batch and then reports a timeout.
	lost := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut, When: func(r kmsg.Request) bool {
		assert.EqualValues(t, -1, r.(*kmsg.ProduceRequest).Acks)
		return true
	}})
	records := wave("orders", 10, 2)
	require.Nil(t, b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records))
	require.Equal(t, 1, lost.Hits())
	b.requireArrived("orders", records, nil)
}

func TestKeysArePartitionedLikeOtherClients(t *testing.T) {
	t.Parallel()
	for partitioning, reference := range map[kafka.Partitioning]sarama.PartitionerConstructor{
		0:                        sarama.NewMurmur2Partitioner,
		kafka.SaramaPartitioning: sarama.NewHashPartitioner,
	} {
		b, topic := sharedBroker(t), testenv.Topic(t, 7)
		require.Nil(t, b.publisher(kafka.PublisherConfig{Partitioning: partitioning}).PublishBatch(t.Context(), wave(topic, 100, 100)))
		got := b.read(topic)
		require.Len(t, got, 100)
		for _, r := range got {
			want, err := reference(topic).Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(r.Key)}, 7)
			require.NoError(t, err)
			require.Equal(t, want, r.Partition, "key %s", r.Key)
		}
	}
}

func TestRecordsWithoutAKeyAreSpread(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 4)
	pub := b.publisher(kafka.PublisherConfig{})
	for i := range 40 {
		require.Nil(t, pub.PublishBatch(t.Context(), []outbox.Record{record(topic, "", fmt.Sprint(i))}))
	}
	counts := map[int32]int{}
	for _, r := range b.read(topic) {
		require.Nil(t, r.Key)
		counts[r.Partition]++
	}
	require.Len(t, counts, 4)
}

func TestLargestEventOfTheOutboxPasses(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	msg := keyed(strings.Repeat("i", 255), strings.Repeat("k", 1024), noise(990_000))
	msg.Metadata.Set(millrace.MetaTime, time.Now().UTC().Format(millrace.TimeLayout))
	require.NoError(t, b.publisher(kafka.PublisherConfig{}).Publish(topic, msg, msg, msg))
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{})
	for range 3 {
		got := testenv.Await(t, messages)
		require.Equal(t, msg.Payload, got.Payload)
		got.Ack()
	}
}

func TestMaxRecordBytesCanBeRaised(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topic := b.topicWith(1, "max.message.bytes", "4000000")
	require.NoError(t, b.publisher(kafka.PublisherConfig{MaxRecordBytes: 3_000_100}).Publish(topic, message.NewMessage("big", noise(3_000_000))))
	require.Len(t, b.read(topic), 1)
}

func TestConcurrentCallsShareRoundTrips(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	var requests atomic.Int64
	cluster.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		cluster.SleepControl(func() { time.Sleep(20 * time.Millisecond) }) // The network's delay.
		return nil, nil, false
	})
	pub := b.publisher(kafka.PublisherConfig{})
	records := wave("orders", 1000, 200)
	var callers sync.WaitGroup
	for caller := range 200 {
		callers.Go(func() {
			for i := caller; i < len(records); i += 200 {
				assert.NoError(t, pub.Publish("orders", keyed(records[i].ID, string(records[i].Key), nil)))
			}
		})
	}
	callers.Wait()
	b.requireArrived("orders", records, nil)
	require.Less(t, requests.Load(), int64(200))
}

func TestAddedPartitionsAreUsed(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	pub := b.publisher(kafka.PublisherConfig{})
	require.Nil(t, pub.PublishBatch(t.Context(), wave("orders", 1, 1)))
	_, err := b.admin().UpdatePartitions(t.Context(), 3, "orders")
	require.NoError(t, err)
	require.NoError(t, pub.RefreshTopic("orders"))

	require.Nil(t, pub.PublishBatch(t.Context(), wave("orders", 100, 100)))
	for _, p := range cluster.PartitionInfos("orders") {
		require.Positive(t, p.HighWatermark)
	}
	require.Len(t, b.read("orders"), 101)
}

func TestCancelingEndsACallWhoseBatchIsInFlight(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	inFlight := swallow(cluster, kmsg.Produce)
	pub := b.publisher(kafka.PublisherConfig{Timeout: time.Hour})
	// More calls than the publisher has connections: none may stay blocked.
	for range 10 {
		ctx, cancel := context.WithCancel(t.Context())
		msg := message.NewMessageWithContext(ctx, "1", nil)
		result := inBackground(func() error { return pub.Publish("orders", msg) })
		testenv.Await(t, inFlight)
		cancel()
		require.ErrorIs(t, testenv.Await(t, result), context.Canceled)
	}
}

func TestCloseIsBoundedWhileTheBrokerHangs(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	inFlight := swallow(cluster, kmsg.Produce)
	pub := b.publisher(kafka.PublisherConfig{Timeout: time.Hour})
	result := inBackground(func() error { return pub.Publish("orders", message.NewMessage("1", nil)) })
	testenv.Await(t, inFlight)

	start := time.Now()
	first, second := inBackground(pub.Close), inBackground(pub.Close)
	require.NoError(t, testenv.Await(t, first))
	require.NoError(t, testenv.Await(t, second))
	require.Less(t, time.Since(start), 8*time.Second)
	require.ErrorIs(t, testenv.Await(t, result), kafka.ErrClosed)
	require.ErrorIs(t, pub.Publish("orders", message.NewMessage("2", nil)), kafka.ErrClosed)
}
