package produce

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

// onRefusal is a hook that franz-go calls when a broker has refused a record as too large.
type onRefusal func()

func (f onRefusal) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if errors.Is(err, kerr.MessageTooLarge) {
		f()
	}
}

// These races are too narrow to meet by chance. So the test stops franz-go as it buffers
// a follower, and flushes until the broker has refused the record before it.
func TestFollowerIsNotSentWhenTheStartOfItsBatchFailsEarly(t *testing.T) {
	t.Parallel()
	for name, loaded := range map[string]bool{"while the topic loads": false, "in the tail of a flush": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "other"))
			require.NoError(t, err)
			defer cluster.Close()
			require.NoError(t, cluster.CreateTopic("small", 1, map[string]string{"max.message.bytes": "2000"}))
			pub, err := New(Config{
				Options:     []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DisableClientMetrics()},
				Partitioner: func(context.Context) kgo.TopicPartitioner { return kgo.StickyKeyPartitioner(nil).ForTopic("") },
				Timeout:     10 * time.Second, MaxRecordBytes: 1 << 20, Logger: slog.Default(),
			})
			require.NoError(t, err)
			defer pub.Close()

			s := pub.senders.idle[0]
			pub.senders.idle = pub.senders.idle[:1]
			untilRefused, refused := context.WithTimeout(t.Context(), 30*time.Second)
			defer refused()
			var stalled atomic.Bool
			stall := func() {
				if !stalled.Swap(true) {
					// The follower counts as buffered, so this flush cannot complete.
					assert.ErrorIs(t, s.client.Flush(untilRefused), context.Canceled)
				}
			}
			s.opts = append(s.opts, kgo.WithHooks(onRefusal(refused)))
			s.opts = append(s.opts, kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
				return func(r *kgo.Record, n int) int {
					if string(r.Value) == "follower" {
						stall()
					}
					return chosenPartition(r, n)
				}
			})))

			warmUp := wire.Record{Topic: "other"}
			if loaded {
				warmUp.Topic = "small"
			}
			require.Nil(t, pub.Send(t.Context(), []wire.Record{warmUp}, time.Second))
			before := cluster.PartitionInfo("small", 0).HighWatermark

			oversized := make([]byte, 3000)
			_, _ = rand.Read(oversized)
			errs := pub.Send(t.Context(), []wire.Record{
				{Topic: "small", Key: []byte("k"), Payload: oversized},
				{Topic: "small", Key: []byte("k"), Payload: []byte("follower")},
			}, time.Second)
			require.True(t, stalled.Load())
			require.Len(t, errs, 2)
			require.ErrorIs(t, errs[0], wire.ErrRefused)
			require.ErrorIs(t, errs[1], errHeld)
			require.Equal(t, before, cluster.PartitionInfo("small", 0).HighWatermark)
		})
	}
}
