package kafka_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka"
)

// soleLeader is a relay that always leads, and waits for no partition.
type soleLeader struct{}

func (soleLeader) OutboxID() string                   { return "benchmark" }
func (soleLeader) ConfirmLease(context.Context) error { return nil }
func (soleLeader) Waiting(wire.Partition) bool        { return false }
func (soleLeader) KeyPartitions(_ context.Context, _ string, partitions int, _ time.Time) (int, error) {
	return partitions, nil
}

// BenchmarkFencing times a relay's calls, one straight after another, to a topic of 6 partitions.
func BenchmarkFencing(b *testing.B) {
	brokers := testenv.Brokers(b)
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers...))
	require.NoError(b, err)
	defer admin.Close()
	ctx := wire.WithLeader(b.Context(), soleLeader{})
	for _, policy := range []string{"delete", "compact"} {
		topic := testenv.Name(b)
		_, err := admin.CreateTopic(ctx, 6, -1, map[string]*string{"cleanup.policy": &policy}, topic)
		require.NoError(b, err)
		pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers})
		require.NoError(b, err)
		defer pub.Close()
		for _, size := range []int{5000, 1} {
			records := wave(topic, size, 1000)
			for warm := 0; warm < 50 && ctx.Err() == nil; {
				if pub.PublishBatch(ctx, records) == nil {
					warm++
				}
			}
			b.Run(fmt.Sprint(policy, "/", size), func(b *testing.B) {
				for b.Loop() {
					require.Nil(b, pub.PublishBatch(ctx, records))
				}
			})
		}
	}
}
