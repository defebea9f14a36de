package kafka_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func requireOutage(t *testing.T, errs []error, records int, cause string) {
	t.Helper()
	require.Len(t, errs, records)
	for _, err := range errs {
		require.ErrorContains(t, err, cause)
		require.NotErrorIs(t, err, outbox.ErrRefused)
	}
}

func TestStoppedBrokerIsNamedAndIsNoRefusal(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2)
	cfg := kafka.PublisherConfig{Timeout: 2 * time.Second}
	connected, fresh := b.publisher(cfg), b.publisher(cfg)
	records := wave("orders", 10, 5)
	require.Nil(t, connected.PublishBatch(t.Context(), records))
	cluster.Close()

	first := inBackground(func() []error { return connected.PublishBatch(t.Context(), records) })
	second := inBackground(func() []error { return fresh.PublishBatch(t.Context(), records) })
	requireOutage(t, testenv.Await(t, first), 10, "connect to "+b.addrs[0])
	requireOutage(t, testenv.Await(t, second), 10, "connect to "+b.addrs[0])
}

func TestUnansweredRecordsAreNotReportedAsSent(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2)
	swallow(cluster, kmsg.Produce)
	errs := b.publisher(kafka.PublisherConfig{Timeout: 300 * time.Millisecond}).PublishBatch(t.Context(), wave("orders", 10, 5))
	requireOutage(t, errs, 10, "no acknowledgement within 300ms")
}

func TestSickPartitionFailsOnlyItsOwnRecords(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2)
	sickness := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{0}, Err: kerr.NotEnoughReplicas, Count: -1})
	pub := b.publisher(kafka.PublisherConfig{Timeout: 4 * time.Second})
	records := wave("orders", 100, 10)
	errs := pub.PublishBatch(t.Context(), records)
	require.Contains(t, errs, nil)

	var again []outbox.Record
	for i, err := range errs {
		if err != nil {
			requireOutage(t, []error{err}, 1, "NOT_ENOUGH_REPLICAS")
			again = append(again, records[i])
		}
	}
	b.requireArrived("orders", records, errs)
	sickness.Remove()
	require.Nil(t, pub.PublishBatch(t.Context(), again))
	b.requireArrived("orders", records, nil)
}

func TestPartitionThatNeverAnswersLetsTheOthersHaveTheirRecords(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2)
	// After this error franz-go cannot tell whether the batch arrived, and never gives up on it.
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{0}, Err: kerr.RequestTimedOut, Count: -1})
	errs := b.publisher(kafka.PublisherConfig{Timeout: 3 * time.Second}).PublishBatch(t.Context(), slices.Repeat([]outbox.Record{record("orders", "", "")}, 100))
	require.Len(t, slices.DeleteFunc(errs, func(err error) bool { return err != nil }), 50)
}

func TestKeysFirstArriveInOrderThroughRandomFaults(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 4, kfake.NumBrokers(3))
	dice := rand.New(rand.NewPCG(1, 2)) // Rolled only on the cluster's goroutine.
	var faults []kfake.Fault
	for _, err := range []*kerr.Error{kerr.RequestTimedOut, kerr.NotEnoughReplicas, kerr.NotLeaderForPartition, kerr.UnknownServerError} {
		faults = append(faults, kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: err, Count: -1, When: func(kmsg.Request) bool { return dice.IntN(25) == 0 }})
	}
	injected := cluster.Fault(faults...)
	cluster.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if dice.IntN(25) == 0 {
			return nil, errors.New("the connection breaks"), true
		}
		return nil, nil, false
	})

	const total, keys = 3000, 12
	pub := b.publisher(kafka.PublisherConfig{Timeout: 200 * time.Millisecond})
	ctx := bounded(t)
	for pending := range slices.Chunk(wave("orders", total, keys), 150) {
		cluster.ShufflePartitionLeaders()
		for len(pending) > 0 {
			require.NoError(t, ctx.Err())
			var again []outbox.Record
			for i, err := range pub.PublishBatch(ctx, pending) {
				if require.NotErrorIs(t, err, outbox.ErrRefused); err != nil {
					again = append(again, pending[i])
				}
			}
			pending = again
		}
	}
	require.Positive(t, injected.Hits())

	seen := map[int]bool{}
	for _, r := range b.read("orders") {
		id, err := strconv.Atoi(headers(r)[millrace.HeaderID])
		require.NoError(t, err)
		require.True(t, id < keys || seen[id-keys], "record %d overtook the one before it", id)
		seen[id] = true
	}
	require.Len(t, seen, total)
}
