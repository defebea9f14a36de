package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

func TestRecordsBecomeMessages(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	sent := time.Now().Add(-time.Minute).Truncate(time.Millisecond)
	b.produce(topic,
		&kgo.Record{Partition: 1, Timestamp: sent, Key: []byte("k"), Value: []byte{}, Headers: []kgo.RecordHeader{
			{Key: millrace.HeaderID, Value: []byte("id")},
			{Key: millrace.MetaKey, Value: []byte("stale")},
			{Key: millrace.MetaPosition, Value: []byte("forged")},
			{Key: millrace.MetaTime, Value: []byte("2001-02-03T04:05:06Z")},
			{Key: "tenant", Value: []byte("\xff")},
		}},
		&kgo.Record{Partition: 1, Timestamp: sent, Key: []byte("k")},
	)
	type key struct{}
	messages, err := b.subscriber(kafka.SubscriberConfig{}).Subscribe(context.WithValue(t.Context(), key{}, "value"), topic)
	require.NoError(t, err)

	ours := testenv.Await(t, messages)
	require.Equal(t, "id", ours.UUID)
	require.Equal(t, message.Payload{}, ours.Payload)
	require.Equal(t, message.Metadata{
		millrace.MetaKey: "k", millrace.MetaPosition: topic + "/1/0", millrace.MetaTime: "2001-02-03T04:05:06Z", "tenant": "\xff",
	}, ours.Metadata)
	require.Equal(t, "value", ours.Context().Value(key{}))
	ours.Ack()

	foreign := testenv.Await(t, messages)
	require.Empty(t, foreign.UUID)
	require.Nil(t, foreign.Payload)
	require.Equal(t, sent.UTC(), millrace.Time(foreign))
}

func TestNewGroupReadsFromTheStartAndSkipsAbortedRecords(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	producer := b.client(kgo.TransactionalID(testenv.Name(t)), kgo.DefaultProduceTopic(topic))
	for _, name := range []string{"a-first", "a-aborted", "a-last"} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), named(0, name)...).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), name != "a-aborted"))
	}
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{})
	take(t, messages, "a-first")["a-first"].Ack()
	take(t, messages, "a-last")
}

func TestKeysRunInParallelAndEachInOrder(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	records := named(0, "a1", "a2", "-1", "-2", "b1", "b2", "c1")
	records[2].Key, records[3].Key = nil, nil
	b.produce(topic, records...)
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{})
	out := take(t, messages, "a1", "-1", "b1", "c1")
	out["b1"].Ack()
	take(t, messages, "b2")
	out["-1"].Ack()
	take(t, messages, "-2")
	out["a1"].Ack()
	take(t, messages, "a2")
}

func TestNackHoldsItsKeyAndFreesItsSlot(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	b.produce(topic, named(0, "a1", "a2", "b1")...)
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{Concurrency: 1})

	first := take(t, messages, "a1")["a1"]
	first.Payload[0] = '!'
	first.Metadata.Set("left", "over")
	first.Nack()
	take(t, messages, "b1")["b1"].Ack()
	testenv.Await(t, first.Context().Done())

	again := take(t, messages, "a1")["a1"]
	require.NotContains(t, again.Metadata, "left")
	require.NoError(t, again.Context().Err())
	start := time.Now()
	again.Nack()
	take(t, messages, "a1")["a1"].Ack()
	require.GreaterOrEqual(t, time.Since(start), 75*time.Millisecond, "the second delay is twice the first")
	take(t, messages, "a2")
}

func TestBacklogBehindAStuckKeyIsNotReadAndStarvesNoOtherPartition(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	const backlog = 600
	var records []*kgo.Record
	for range backlog {
		records = append(records, &kgo.Record{Key: []byte("stuck"), Value: noise(10_000)})
	}
	// This key would be delivered at once if the subscriber read that far.
	b.produce(topic, append(records, named(0, "z")...)...)
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{BufferBytes: 100_000})
	stuck := testenv.Await(t, messages)

	// Each of these takes a fetch, in which the first partition could have advanced.
	for i := range 10 {
		name := fmt.Sprint("b", i)
		b.produce(topic, named(1, name)...)
		take(t, messages, name)[name].Ack()
	}
	stuck.Ack()
	positions := map[string]bool{}
	for range backlog {
		msg := testenv.Await(t, messages)
		positions[msg.Metadata[millrace.MetaPosition]] = true
		msg.Ack()
	}
	require.Len(t, positions, backlog)
}

// unpolled is a hook that counts the records that a client has fetched and not yet handed over.
type unpolled struct{ atomic.Int64 }

func (u *unpolled) OnFetchRecordBuffered(*kgo.Record)         { u.Add(1) }
func (u *unpolled) OnFetchRecordUnbuffered(*kgo.Record, bool) { u.Add(-1) }

func TestBacklogLargerThanTheBufferIsFetchedOnce(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	const backlog = 600
	var records []*kgo.Record
	for i := range backlog {
		records = append(records, &kgo.Record{Key: fmt.Append(nil, i), Value: noise(10_000)})
	}
	b.produce("orders", records...)
	atEnd := false // Used only on the cluster's goroutine.
	repeats := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		// A fetch names only the partitions whose offsets have moved since the last.
		moved := r.(*kmsg.FetchRequest).Topics
		atEnd = atEnd || len(moved) > 0 && moved[0].Partitions[0].FetchOffset == backlog
		return len(moved) == 0 && !atEnd
	}})

	var fetched unpolled
	_, messages := b.subscribe("orders", kafka.SubscriberConfig{BufferBytes: 100_000, Concurrency: 1}, &fetched)
	slow := testenv.Await(t, messages)
	// The buffer is full, so the next fetch stays in the client, where a pause would throw it away.
	require.Eventually(t, func() bool { return fetched.Load() > 0 }, patience, time.Millisecond)
	slow.Ack()
	for range backlog - 1 {
		testenv.Await(t, messages).Ack()
	}
	require.Zero(t, repeats.Hits())
}

func TestTopicDeletedAndCreatedAgainIsConsumedFromItsStart(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	b.produce(topic, named(0, "a1", "a2")...)
	sub := b.subscriber(kafka.SubscriberConfig{})
	sub.Hurry()
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	take(t, messages, "a1")["a1"].Ack()
	take(t, messages, "a2")["a2"].Ack()

	admin := b.admin()
	_, err = admin.DeleteTopic(t.Context(), topic)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_, err := admin.CreateTopic(t.Context(), 1, -1, nil, topic)
		return err == nil
	}, patience, 50*time.Millisecond)
	b.produce(topic, named(0, "b1", "c1", "d1")...)
	take(t, messages, "b1", "c1", "d1")
}

func TestTopicCreatedLaterIsConsumed(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Name(t)
	var log logbook
	_, messages := b.subscribe(topic, kafka.SubscriberConfig{Logger: log.logger()})
	log.await(t, "the topic does not exist")

	_, err := b.admin().CreateTopic(t.Context(), 1, -1, nil, topic)
	require.NoError(t, err)
	start := time.Now()
	b.produce(topic, named(0, "a1")...)
	take(t, messages, "a1")
	require.Less(t, time.Since(start), 10*time.Second)
}

func TestSecondHandlerOfATopicIsRefused(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	sub := b.subscriber(kafka.SubscriberConfig{})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := sub.Subscribe(ctx, topic)
	require.NoError(t, err)
	_, err = sub.Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "its own Group")
	_, err = sub.Subscribe(t.Context(), "not a topic")
	require.ErrorContains(t, err, "not a legal topic name")

	cancel()
	_, err = sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	require.NoError(t, sub.Close())
	_, err = sub.Subscribe(t.Context(), topic)
	require.ErrorIs(t, err, kafka.ErrClosed)
}

func TestRouterSharesASubscriberAndDrainsItOnClose(t *testing.T) {
	t.Parallel()
	b, group := sharedBroker(t), testenv.Name(t)
	topics := []string{testenv.Topic(t, 1), testenv.Topic(t, 1)}
	sub := b.subscriber(kafka.SubscriberConfig{Group: group, DrainTimeout: patience})
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	started, finish := make(chan struct{}), make(chan struct{})
	for _, topic := range topics {
		b.produce(topic, named(0, "a1")...)
		router.AddConsumerHandler(topic, topic, sub, func(msg *message.Message) error {
			started <- struct{}{}
			<-finish
			return msg.Context().Err()
		})
	}
	stopped := inBackground(func() error { return router.Run(t.Context()) })
	testenv.Await(t, started)
	testenv.Await(t, started)

	closed := inBackground(router.Close)
	require.Eventually(t, func() bool {
		_, err := sub.Subscribe(t.Context(), "")
		return errors.Is(err, kafka.ErrClosed)
	}, patience, time.Millisecond)
	close(finish)
	require.NoError(t, testenv.Await(t, closed))
	require.NoError(t, testenv.Await(t, stopped))
	for _, topic := range topics {
		require.EqualValues(t, 1, b.committed(group, topic))
	}
}
