package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// requireOnlyRefused checks that the records at the indexes were refused, that
// the rest of their keys were held back, and that all others were acknowledged.
func requireOnlyRefused(t *testing.T, records []outbox.Record, errs []error, refused ...int) {
	t.Helper()
	require.Len(t, errs, len(records))
	held := map[string]bool{}
	for i, r := range records {
		switch {
		case slices.Contains(refused, i):
			require.ErrorIs(t, errs[i], outbox.ErrRefused, "record %d", i)
			held[r.Topic+"/"+string(r.Key)] = len(r.Key) > 0
		case held[r.Topic+"/"+string(r.Key)]:
			require.ErrorContains(t, errs[i], "earlier record", "record %d", i)
			require.NotErrorIs(t, errs[i], outbox.ErrRefused, "record %d", i)
		default:
			require.NoError(t, errs[i], "record %d", i)
		}
	}
}

func countProduces(cluster *kfake.Cluster) *kfake.FaultHandle {
	return cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
}

func TestOversizedRecordHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	for name, size := range map[string]int{"MaxRecordBytes": 2 << 20, "max.message.bytes": 30_000} {
		topic := b.topicWith(2, "max.message.bytes", "20000")
		records := wave(topic, 1000, 10)
		records[400].Payload = noise(size)
		records[501].Key, records[501].Payload = nil, noise(size)
		records[600].Key = nil
		errs := b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records)
		requireOnlyRefused(t, records, errs, 400, 501)
		require.ErrorContains(t, errs[400], name)
		b.requireArrived(topic, records, errs)
	}
}

func TestNothingOvertakesARefusedRecord(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topic := b.topicWith(1, "max.message.bytes", "20000")
	var all []outbox.Record
	var allErrs []error
	// A new publisher has yet to load the topic, and a used one may still be flushing.
	for range 5 {
		pub := b.publisher(kafka.PublisherConfig{})
		for first := range 4 {
			records := wave(topic, 2000, 1)
			records[first].Payload = noise(30_000)
			errs := pub.PublishBatch(t.Context(), records)
			requireOnlyRefused(t, records, errs, first)
			all, allErrs = append(all, records...), append(allErrs, errs...)
		}
	}
	b.requireArrived(topic, all, allErrs)
}

func TestTopicWithALowLimitGetsBatchesThatFit(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	topic := b.topicWith(1, "max.message.bytes", "20000")
	records := wave(topic, 4000, 50)
	for i := range records {
		records[i].Payload = noise(200)
	}
	produces := countProduces(cluster)
	require.Nil(t, b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records))
	b.requireArrived(topic, records, nil)
	require.Less(t, produces.Hits(), 130, "a batch should be at least half of what fits")
}

func TestInvalidRecordIsFoundByHalving(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	produces := countProduces(cluster)
	// kfake takes a keyless record on a compacted topic, where Kafka does this.
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: -1, When: func(r kmsg.Request) bool {
		var batch kmsg.RecordBatch
		assert.NoError(t, batch.ReadFrom(r.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records))
		records, err := kfake.BatchRecords(batch)
		assert.NoError(t, err)
		return slices.ContainsFunc(records, func(r kmsg.Record) bool { return r.Key == nil })
	}})
	records := wave("orders", 2000, 10)
	records[700].Key, records[1999].Key = nil, nil
	errs := b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records)
	requireOnlyRefused(t, records, errs, 700, 1999)
	b.requireArrived("orders", records, errs)
	require.Less(t, produces.Hits(), 100)
}

func TestMissingTopicIsRefusedQuicklyUntilItIsCreated(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	pub := b.publisher(kafka.PublisherConfig{})
	records := []outbox.Record{record("later", "a", "0"), record("orders", "a", "1"), record("no spaces", "a", "2"), record("", "a", "3")}
	start := time.Now()
	errs := pub.PublishBatch(t.Context(), records)
	require.Less(t, time.Since(start), 2*time.Second)
	requireOnlyRefused(t, records, errs, 0, 2, 3)
	require.ErrorContains(t, errs[0], `topic "later" does not exist`)
	require.ErrorContains(t, errs[2], "not a legal topic name")

	lookups := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "later", Observe: true, Count: -1})
	for range 100 {
		require.ErrorIs(t, pub.PublishBatch(t.Context(), records[:1])[0], outbox.ErrRefused)
	}
	require.Less(t, lookups.Hits(), 5)

	require.NoError(t, cluster.CreateTopic("later", 1, nil))
	require.Eventually(t, func() bool { return pub.PublishBatch(t.Context(), records[:1]) == nil }, patience, 20*time.Millisecond)
}

func TestTopicIsCreatedWhereTheBrokerAllowsIt(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1, kfake.AllowAutoTopicCreation())
	// Kafka denies that the topic exists while it creates it.
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "new", Err: kerr.UnknownTopicOrPartition, Count: 7})
	require.NoError(t, b.publisher(kafka.PublisherConfig{}).Publish("new", message.NewMessage("1", nil)))
	require.Len(t, b.read("new"), 1)
}

func TestDeletedTopicIsRefusedAndARecreatedOneIsUsed(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 3)
	pub := b.publisher(kafka.PublisherConfig{})
	records := wave("orders", 30, 10)
	require.Nil(t, pub.PublishBatch(t.Context(), records))

	require.NoError(t, cluster.DeleteTopic("orders"))
	require.NoError(t, cluster.CreateTopic("orders", 2, nil))
	require.Nil(t, pub.PublishBatch(t.Context(), records))
	b.requireArrived("orders", records, nil)

	require.NoError(t, cluster.DeleteTopic("orders"))
	start := time.Now()
	errs := pub.PublishBatch(t.Context(), records)
	require.Less(t, time.Since(start), 3*time.Second)
	require.Len(t, errs, len(records))
	for _, err := range errs {
		require.ErrorIs(t, err, outbox.ErrRefused)
	}
}

func TestForbiddenTopicIsRefusedUntilItIsPermitted(t *testing.T) {
	t.Parallel()
	for _, request := range []kmsg.Key{kmsg.Metadata, kmsg.Produce} {
		t.Run(request.Name(), func(t *testing.T) {
			t.Parallel()
			b, cluster := fakeBroker(t, 1, kfake.SeedTopics(1, "secret"))
			denial := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{request}, Topic: "secret", Err: kerr.TopicAuthorizationFailed, Count: -1})
			pub := b.publisher(kafka.PublisherConfig{})
			records := []outbox.Record{record("secret", "a", "0"), record("orders", "a", "1"), record("secret", "b", "2")}
			errs := pub.PublishBatch(t.Context(), records)
			requireOnlyRefused(t, records, errs, 0, 2)
			require.ErrorContains(t, errs[0], "grant this user Write")

			denial.Remove()
			require.Eventually(t, func() bool { return pub.PublishBatch(t.Context(), records) == nil }, patience, 20*time.Millisecond)
		})
	}
}

func TestOneCallersBadRecordDoesNotFailAnother(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topic := b.topicWith(1, "max.message.bytes", "20000")
	pub := b.publisher(kafka.PublisherConfig{})
	results := make([]<-chan error, 100)
	for i := range results {
		msg := keyed(fmt.Sprint(i), "same", nil)
		if i%10 == 0 {
			msg.Payload = noise(30_000)
		}
		results[i] = inBackground(func() error { return pub.Publish(topic, msg) })
	}
	for i, result := range results {
		err := testenv.Await(t, result)
		require.Equal(t, i%10 == 0, err != nil, "message %d: %v", i, err)
		require.Equal(t, i%10 == 0, errors.Is(err, outbox.ErrRefused), "message %d: %v", i, err)
	}
	require.Len(t, b.read(topic), 90)
}

func TestSeveralTopicsInOneBatchKeepTheirOrder(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topics := []string{testenv.Topic(t, 1), testenv.Topic(t, 3)}
	records := wave("", 6000, 7)
	for i := range records {
		records[i].Topic, records[i].Payload = topics[i%2], make([]byte, 1000)
	}
	require.Nil(t, b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records))
	for _, topic := range topics {
		b.requireArrived(topic, records, nil)
	}
}
