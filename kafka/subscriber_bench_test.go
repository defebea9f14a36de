package kafka_test

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// A backlog is what waits in topics of six partitions when a benchmark starts.
type backlog struct {
	name                                    string
	messages, topics, keys, payload, extras int
}

// BenchmarkSubscriber drains a backlog through a router whose handlers do nothing,
// beside watermill-kafka. Run it with -benchtime 1x, or a few times more.
func BenchmarkSubscriber(b *testing.B) {
	for _, load := range []backlog{
		{name: "256B", messages: 150_000, topics: 1, keys: 10_000, payload: 256},
		{name: "20-headers", messages: 50_000, topics: 1, keys: 10_000, payload: 256, extras: 20},
		{name: "4kB", messages: 40_000, topics: 1, keys: 10_000, payload: 4000},
		{name: "500kB", messages: 400, topics: 1, keys: 200, payload: 500_000},
		{name: "hot-key", messages: 150_000, topics: 1, keys: 1, payload: 256},
		{name: "hot-key-500kB", messages: 400, topics: 1, keys: 1, payload: 500_000},
		{name: "no-keys", messages: 150_000, topics: 1, payload: 256},
		{name: "50-topics", messages: 100_000, topics: 50, keys: 10_000, payload: 256},
	} {
		b.Run(load.name, func(b *testing.B) {
			brokers, topics := load.fill(b)
			b.Run("millrace", func(b *testing.B) {
				load.drain(b, topics, func(group string) (message.Subscriber, error) {
					return kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: group})
				})
			})
			b.Run("stock", func(b *testing.B) {
				load.drain(b, topics, func(group string) (message.Subscriber, error) {
					settings := stock.DefaultSaramaSubscriberConfig()
					settings.Version = sarama.DefaultVersion
					settings.Consumer.Offsets.Initial = sarama.OffsetOldest
					return stock.NewSubscriber(stock.SubscriberConfig{
						Brokers: brokers, ConsumerGroup: group, Unmarshaler: stock.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
					}, nil)
				})
			})
		})
	}
}

// fill starts a broker that keeps its log in files, out of the collector's sight.
func (l backlog) fill(b *testing.B) (brokers, topics []string) {
	for i := range l.topics {
		topics = append(topics, fmt.Sprint("orders-", i))
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(6, topics...), kfake.DataDir(b.TempDir()))
	require.NoError(b, err)
	b.Cleanup(cluster.Close)
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()})
	require.NoError(b, err)
	defer pub.Close()

	var records []outbox.Record
	for i := range l.messages {
		key := ""
		if l.keys > 0 {
			key = fmt.Sprint("order-", i%l.keys)
		}
		r := relayRecord(topics[i%l.topics], key, noise(l.payload))
		for h := range l.extras {
			r.Headers = append(r.Headers, outbox.Header{Key: fmt.Sprint("header-", h), Value: noise(16)})
		}
		if records = append(records, r); len(records)*l.payload > 1<<20 || i == l.messages-1 {
			require.Nil(b, pub.PublishBatch(b.Context(), records))
			records = records[:0]
		}
	}
	return cluster.ListenAddrs(), topics
}

// drain times a new group from its first message to its last, which leaves out joining.
func (l backlog) drain(b *testing.B, topics []string, subscriber func(group string) (message.Subscriber, error)) {
	b.ReportAllocs()
	for range b.N {
		b.StopTimer()
		router, err := message.NewRouter(message.RouterConfig{}, nil)
		require.NoError(b, err)
		var handled atomic.Int64
		started, done := make(chan struct{}), make(chan struct{})
		for _, topic := range topics {
			sub, err := subscriber(testenv.Name(b))
			require.NoError(b, err)
			router.AddConsumerHandler(topic, topic, sub, func(*message.Message) error {
				switch handled.Add(1) {
				case 1:
					close(started)
				case int64(l.messages):
					close(done)
				}
				return nil
			})
		}
		runtime.GC()
		stopped := inBackground(func() error { return router.Run(b.Context()) })
		<-started
		b.StartTimer()
		<-done
		b.StopTimer()
		require.NoError(b, router.Close())
		require.NoError(b, <-stopped)
	}
	b.ReportMetric(float64(b.N*l.messages)/b.Elapsed().Seconds(), "messages/s")
}

// BenchmarkBatches reads a backlog as a batch handler does, 500 messages at a time and
// several of a key, beside a plain franz-go loop. Run it with -benchtime 1x or more.
func BenchmarkBatches(b *testing.B) {
	for _, load := range []backlog{
		{name: "256B", messages: 300_000, topics: 1, keys: 10_000, payload: 256},
		{name: "hot-key", messages: 300_000, topics: 1, keys: 1, payload: 256},
	} {
		b.Run(load.name, func(b *testing.B) {
			brokers, topics := load.fill(b)
			for _, side := range []struct {
				name string
				read func(b *testing.B, brokers []string, topic string)
			}{{"millrace", load.readBatches}, {"franz-go", load.readPolls}} {
				b.Run(side.name, func(b *testing.B) {
					b.ReportAllocs()
					b.StopTimer()
					for range b.N {
						side.read(b, brokers, topics[0])
					}
					b.ReportMetric(float64(b.N*load.messages)/b.Elapsed().Seconds(), "messages/s")
				})
			}
		})
	}
}

func (l backlog) readBatches(b *testing.B, brokers []string, topic string) {
	const size = 500
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: testenv.Name(b)})
	require.NoError(b, err)
	defer sub.Close()
	messages, err := sub.Subscribe(b.Context(), topic)
	require.NoError(b, err)
	var batch []*message.Message
	for range l.messages {
		msg := <-messages
		b.StartTimer()
		delivery := flow.From(msg.Context())
		delivery.Widen(2 * size)
		delivery.Next()
		batch = append(batch, msg)
		if len(batch) == size {
			for _, done := range batch {
				done.Ack()
			}
			batch = batch[:0]
		}
	}
	b.StopTimer()
}

func (l backlog) readPolls(b *testing.B, brokers []string, topic string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumerGroup(testenv.Name(b)), kgo.ConsumeTopics(topic))
	require.NoError(b, err)
	defer client.Close()
	for read := 0; read < l.messages; {
		read += client.PollRecords(b.Context(), 500).NumRecords()
		b.StartTimer()
	}
	b.StopTimer()
}
