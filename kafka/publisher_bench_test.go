package kafka_test

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// relayRecord returns a record as the relay makes them.
func relayRecord(topic, key string, payload []byte) outbox.Record {
	r := record(topic, key, rand.Text())
	r.Payload = payload
	r.Headers = append(r.Headers,
		outbox.Header{Key: millrace.MetaKey, Value: r.Key},
		outbox.Header{Key: millrace.MetaTime, Value: time.Now().UTC().AppendFormat(nil, millrace.TimeLayout)})
	return r
}

func BenchmarkPublishBatch(b *testing.B) {
	for _, size := range []int{2, 8000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(b)})
			require.NoError(b, err)
			defer pub.Close()
			topic, records := testenv.Topic(b, 6), make([]outbox.Record, size)
			for i := range records {
				// 256 bytes that compress to about half.
				records[i] = relayRecord(topic, fmt.Sprint("order-", i), fmt.Appendf(noise(128), "%128d", i))
			}
			require.Nil(b, pub.PublishBatch(b.Context(), records))
			b.ReportAllocs()
			for b.Loop() {
				require.Nil(b, pub.PublishBatch(b.Context(), records))
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "records/s")
		})
	}
}
