package kafka_test

import (
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// relayWave returns records as the relay makes them, with 256-byte payloads that
// compress to about half.
func relayWave(topic string, n int) []outbox.Record {
	records := make([]outbox.Record, n)
	for i := range records {
		r := record(topic, fmt.Sprint("order-", i), rand.Text())
		r.Payload = append(noise(128), fmt.Sprintf("%128d", i)...)
		r.Headers = append(r.Headers,
			outbox.Header{Key: millrace.MetaKey, Value: r.Key},
			outbox.Header{Key: millrace.MetaTime, Value: time.Now().UTC().AppendFormat(nil, millrace.TimeLayout)})
		records[i] = r
	}
	return records
}

func benchPublisher(b *testing.B) *kafka.Publisher {
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(b)})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, pub.Close()) })
	return pub
}

func BenchmarkPublishBatch(b *testing.B) {
	for _, size := range []int{2, 8000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			pub, records := benchPublisher(b), relayWave(testenv.Topic(b, 6), size)
			require.Nil(b, pub.PublishBatch(b.Context(), records))
			b.ReportAllocs()
			for b.Loop() {
				require.Nil(b, pub.PublishBatch(b.Context(), records))
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

func BenchmarkRouter(b *testing.B) {
	for _, concurrency := range []int{64, 2000} {
		b.Run(fmt.Sprint(concurrency), func(b *testing.B) {
			topic := testenv.Topic(b, 6)
			pub, records := benchPublisher(b), relayWave(topic, min(b.N, 8000))
			for sent := 0; sent < b.N; sent += len(records) {
				require.Nil(b, pub.PublishBatch(b.Context(), records))
			}
			sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: testenv.Brokers(b), Group: testenv.Name(b), Concurrency: concurrency})
			require.NoError(b, err)
			router, err := message.NewRouter(message.RouterConfig{}, nil)
			require.NoError(b, err)
			var handled atomic.Int64
			done := make(chan struct{})
			router.AddConsumerHandler("count", topic, sub, func(*message.Message) error {
				if handled.Add(1) == int64(b.N) {
					close(done)
				}
				return nil
			})
			b.ReportAllocs()
			b.ResetTimer()
			stopped := inBackground(func() error { return router.Run(b.Context()) })
			<-done
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
			require.NoError(b, router.Close())
			require.NoError(b, <-stopped)
		})
	}
}
