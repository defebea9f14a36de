package wmkafka_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka"
)

// storedLayout is a relay whose keys use so many partitions. It notes the newest date of a lower count.
type storedLayout struct {
	wire.Leader
	withKeys int

	mu        sync.Mutex
	asked     bool
	countedAt time.Time
}

func (*storedLayout) Waiting(wire.Partition) bool { return false }

func (l *storedLayout) KeyPartitions(_ context.Context, _ string, partitions int, countedAt time.Time) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.asked = true
	if partitions >= l.withKeys {
		return l.withKeys, nil
	}
	if countedAt.After(l.countedAt) {
		l.countedAt = countedAt
	}
	return 0, wire.ErrFewerPartitions
}

func (l *storedLayout) message(t *testing.T, key string) *message.Message {
	msg := keyed("id", key, nil)
	msg.SetContext(wire.WithLeader(t.Context(), l))
	return msg
}

func TestARelaysKeysStayOffAddedPartitions(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	require.NoError(t, cluster.CreateTopic("grown", 4, nil))
	pub := newPublisher(t, cluster.ListenAddrs())
	leader := &storedLayout{withKeys: 2}
	for i := range 20 {
		require.NoError(t, pub.Publish("grown", leader.message(t, strconv.Itoa(i))))
	}
	require.EqualValues(t, 20, cluster.PartitionInfo("grown", 0).HighWatermark+cluster.PartitionInfo("grown", 1).HighWatermark)
}

func TestALowerCountOfPartitionsIsNewOnlyIfABrokerHasJustGivenIt(t *testing.T) {
	t.Parallel()
	publishers := map[string]func(*testing.T, []string) message.Publisher{
		"wmkafka": newPublisher,
		"kafka": func(t *testing.T, brokers []string) message.Publisher {
			pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Timeout: 2 * time.Second, Logger: testenv.Logger(t)})
			require.NoError(t, err)
			t.Cleanup(func() { _ = pub.Close() })
			return pub
		},
	}
	for name, newPublisher := range publishers {
		for trouble, c := range map[string]struct {
			begin func(*testing.T, *kfake.Cluster)
			isNew bool
		}{
			"the brokers are down": {func(_ *testing.T, cluster *kfake.Cluster) { cluster.Close() }, false},
			"the topic has grown": {func(t *testing.T, cluster *kfake.Cluster) {
				admin, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: cluster.ListenAddrs()})
				require.NoError(t, err)
				require.NoError(t, admin.GrowTopic(t.Context(), "orders", 2))
				require.NoError(t, admin.Close())
			}, false},
			"the topic is smaller": {func(*testing.T, *kfake.Cluster) {}, true},
		} {
			t.Run(name+"/"+trouble, func(t *testing.T) {
				t.Parallel()
				cluster := fakeBroker(t)
				pub := newPublisher(t, cluster.ListenAddrs())
				require.NoError(t, pub.Publish("orders", (&storedLayout{withKeys: 1}).message(t, "k")))
				c.begin(t, cluster)

				began, leader := time.Now(), &storedLayout{withKeys: 2}
				_ = pub.Publish("orders", leader.message(t, "k")) // it goes through if the publisher hears of the second partition
				leader.mu.Lock()
				defer leader.mu.Unlock()
				require.True(t, leader.asked)
				require.Equal(t, c.isNew, leader.countedAt.After(began))
			})
		}
	}
}
