package wmkafka_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
)

// A group reads a topic of its own through one of the two subscribers.
type group struct {
	t           *testing.T
	name, topic string
	client      *kgo.Client
	// log may be read once the subscribers are closed.
	log           bytes.Buffer
	newSubscriber func(brokers []string, group string, logger *slog.Logger) (message.Subscriber, error)
}

func onFranz(brokers []string, group string, logger *slog.Logger) (message.Subscriber, error) {
	return kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: brokers, Group: group, Logger: logger, DrainTimeout: 100 * time.Millisecond, BufferBytes: 1 << 20,
	})
}

func onSarama(brokers []string, group string, logger *slog.Logger) (message.Subscriber, error) {
	settings := sarama.NewConfig()
	settings.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	settings.ChannelBufferSize = 1
	settings.Consumer.MaxWaitTime = 100 * time.Millisecond
	return wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Group: group, Logger: logger, Sarama: settings})
}

func newGroup(t *testing.T, partitions int) *group {
	g := &group{t: t, name: testenv.Name(t), topic: testenv.Topic(t, partitions), newSubscriber: onSarama}
	g.client = g.producer()
	return g
}

func onBothSubscribers(t *testing.T, test func(t *testing.T, g *group)) {
	for name, newSubscriber := range map[string]func([]string, string, *slog.Logger) (message.Subscriber, error){"kafka": onFranz, "wmkafka": onSarama} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newGroup(t, 1)
			g.newSubscriber = newSubscriber
			test(t, g)
		})
	}
}

func (g *group) producer(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(testenv.Brokers(g.t)...), kgo.DefaultProduceTopic(g.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics())...)
	require.NoError(g.t, err)
	g.t.Cleanup(client.Close)
	return client
}

func (g *group) produce(client *kgo.Client, partition int32, payloads ...string) {
	for _, payload := range payloads {
		require.NoError(g.t, client.ProduceSync(g.t.Context(), &kgo.Record{Partition: partition, Value: []byte(payload)}).FirstErr())
	}
}

func (g *group) subscribe() (message.Subscriber, <-chan *message.Message) {
	logger := slog.New(slog.NewTextHandler(&g.log, &slog.HandlerOptions{Level: slog.LevelError}))
	sub, err := g.newSubscriber(testenv.Brokers(g.t), g.name, logger)
	require.NoError(g.t, err)
	g.t.Cleanup(func() { require.NoError(g.t, sub.Close()) })
	messages, err := sub.Subscribe(g.t.Context(), g.topic)
	require.NoError(g.t, err)
	return sub, messages
}

func (g *group) next(messages <-chan *message.Message) *message.Message {
	g.t.Helper()
	select {
	case msg := <-messages:
		return msg
	case <-time.After(30 * time.Second):
		require.FailNow(g.t, "no message came")
		return nil
	}
}

func (g *group) awaitCommit(want int64) {
	g.t.Helper()
	require.Eventually(g.t, func() bool {
		offsets, _ := kadm.NewClient(g.client).FetchOffsets(g.t.Context(), g.name)
		offset, _ := offsets.Lookup(g.topic, 0)
		return offset.At == want
	}, 30*time.Second, 50*time.Millisecond)
}

func (g *group) deleteBefore(offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(g.topic, 0, offset, -1)
	deleted, err := kadm.NewClient(g.client).DeleteRecords(g.t.Context(), offsets)
	require.NoError(g.t, err)
	require.NoError(g.t, deleted.Error())
}

func TestRecordsThatExpiredUnreadAreLoggedOnce(t *testing.T) {
	t.Parallel()
	onBothSubscribers(t, func(t *testing.T, g *group) {
		g.produce(g.client, 0, "0", "1")
		g.deleteBefore(1)
		sub, messages := g.subscribe()
		g.next(messages).Ack()
		require.NoError(t, sub.Close())
		require.Empty(t, g.log.String(), "a new group misses nothing")

		// No record is left to show the gap.
		g.produce(g.client, 0, "2", "3", "4")
		g.deleteBefore(5)
		sub, _ = g.subscribe()
		g.awaitCommit(5)
		require.NoError(t, sub.Close())
		require.Contains(t, g.log.String(), "partition=0 first_offset=2 last_offset=4 records=3")

		g.log.Reset()
		g.produce(g.client, 0, "5")
		sub, messages = g.subscribe()
		require.EqualValues(t, "5", g.next(messages).Payload)
		require.NoError(t, sub.Close())
		require.Empty(t, g.log.String())
	})
}

func TestRecordsThatExpireBehindAStuckMessageAreLogged(t *testing.T) {
	t.Parallel()
	onBothSubscribers(t, func(t *testing.T, g *group) {
		// Far more than either subscriber reads ahead.
		const backlog = 24
		for range backlog {
			g.produce(g.client, 0, string(noise(600_000)))
		}
		sub, messages := g.subscribe()
		msg := g.next(messages)
		g.deleteBefore(backlog)
		g.produce(g.client, 0, "new")
		for ; string(msg.Payload) != "new"; msg = g.next(messages) {
			msg.Ack()
		}
		require.NoError(t, sub.Close())
		require.Contains(t, g.log.String(), "last_offset=23")
	})
}

func TestLagReachesZeroBehindTransactions(t *testing.T) {
	t.Parallel()
	onBothSubscribers(t, func(t *testing.T, g *group) {
		producer := g.producer(kgo.TransactionalID(testenv.Name(t)))
		for _, payload := range []string{"first", "aborted", "last", "aborted"} {
			require.NoError(t, producer.BeginTransaction())
			g.produce(producer, 0, payload)
			require.NoError(t, producer.EndTransaction(t.Context(), payload != "aborted"))
		}
		_, messages := g.subscribe()
		g.next(messages).Ack()
		last := g.next(messages)
		require.EqualValues(t, "last", last.Payload)
		last.Ack()
		// Each record is followed by its marker.
		g.awaitCommit(8)
	})
}

func TestAHeldMessageDoesNotHoldUpARebalance(t *testing.T) {
	t.Parallel()
	g := newGroup(t, 2)
	for partition := range int32(2) {
		g.produce(g.client, partition, strconv.Itoa(int(partition)))
	}
	// One partition's message is held without an Ack, and the other's is never taken.
	_, first := g.subscribe()
	held := g.next(first)
	_, ok := stock.MessagePartitionFromCtx(held.Context())
	require.True(t, ok, "watermill-kafka's context values are kept")

	_, second := g.subscribe()
	moved := g.next(second)
	require.Error(t, held.Context().Err())
	require.ElementsMatch(t, []string{"0", "1"}, []string{string(moved.Payload), string(g.next(first).Payload)})
}
