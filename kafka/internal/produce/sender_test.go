package produce

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

// These races are too narrow to meet by chance, so the test stops franz-go between
// buffering a record that the broker will refuse and buffering its follower.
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
			stall := sync.OnceFunc(func() {
				if !loaded {
					time.Sleep(200 * time.Millisecond)
					return
				}
				// The follower counts as buffered, so this flush cannot complete.
				ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
				defer cancel()
				assert.Error(t, s.client.Flush(ctx))
			})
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
			require.Len(t, errs, 2)
			require.ErrorIs(t, errs[0], wire.ErrRefused)
			require.ErrorIs(t, errs[1], errHeld)
			require.Equal(t, before, cluster.PartitionInfo("small", 0).HighWatermark)
		})
	}
}
