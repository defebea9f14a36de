package kafka_test

import (
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

// takeRun receives the named messages in order, asking for the next after each.
func takeRun(t *testing.T, messages <-chan *message.Message, names ...string) (run []*message.Message) {
	t.Helper()
	for _, name := range names {
		msg := take(t, messages, name)[name]
		flow.From(msg.Context()).Next()
		run = append(run, msg)
	}
	return run
}

func TestARunOfOneKeyComesAgainFromItsFirstNack(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	cfg := kafka.SubscriberConfig{Group: testenv.Name(t)}
	b.produce(topic, named(0, "a1", "a2", "a3", "a4")...)
	sub, messages := b.subscribe(topic, cfg)

	run := takeRun(t, messages, "a1", "a2", "a3")
	last := take(t, messages, "a4")["a4"]
	require.Equal(t, flow.From(run[0].Context()).Order(), flow.From(last.Context()).Order())
	require.False(t, flow.From(last.Context()).Stale())
	run[0].Ack()
	run[1].Nack()
	run[2].Nack()
	require.True(t, flow.From(last.Context()).Stale())
	last.Ack()

	again := takeRun(t, messages, "a2", "a3", "a4")
	require.False(t, flow.From(again[0].Context()).Stale())
	again[0].Ack()
	require.NoError(t, sub.Close())
	require.Error(t, again[2].Context().Err())
	require.EqualValues(t, 2, b.committed(cfg.Group, topic))
}

func TestAConsumerMayWidenOnlyTheDefaultConcurrency(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	var records []*kgo.Record
	for i := range 600 {
		records = append(records, &kgo.Record{Key: fmt.Append(nil, i), Value: fmt.Append(nil, i)})
	}
	b.produce(topic, records...)

	_, messages := b.subscribe(topic, kafka.SubscriberConfig{})
	for range records {
		flow.From(testenv.Await(t, messages).Context()).Widen(len(records))
	}

	sub, messages := b.subscribe(topic, kafka.SubscriberConfig{Concurrency: 1})
	for range records {
		msg := testenv.Await(t, messages)
		flow.From(msg.Context()).Widen(len(records))
		select {
		case <-messages:
			require.FailNow(t, "more messages are out than the user allows")
		default:
		}
		msg.Ack()
	}
	require.NoError(t, sub.Close())
}

func TestAConsumerThatTakesNoMessagesStillGivesUpAPartition(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	cfg := kafka.SubscriberConfig{Group: testenv.Name(t), BufferBytes: 1}
	b.produce(topic, append(named(0, "a1", "b1", "c1"), named(1, "d1", "e1", "f1")...)...)
	_, paused := b.subscribe(topic, cfg)
	testenv.Await(t, paused)

	_, second := b.subscribe(topic, cfg)
	require.NotNil(t, testenv.Await(t, second))
	b.awaitMembers(cfg.Group, 2)
}
