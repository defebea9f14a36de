package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka"
)

// suiteSubscriber lets Watermill's suite create its topics.
type suiteSubscriber struct {
	*kafka.Subscriber
	broker broker
}

func (s suiteSubscriber) SubscribeInitialize(topic string) error {
	_, err := s.broker.admin().CreateTopic(s.broker.t.Context(), 1, -1, nil, topic)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

func TestWatermillSuite(t *testing.T) {
	t.Parallel()
	inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
		b := sharedBroker(t)
		// The suite nacks one message a hundred times.
		sub := b.subscriber(kafka.SubscriberConfig{Group: group, MaxNackDelay: time.Millisecond})
		// Its messages have no keys, so they are in order only on one partition.
		return b.publisher(kafka.PublisherConfig{}), suiteSubscriber{sub, b}
	}
	run := testenv.Name(t)
	tests.TestPubSub(t,
		tests.Features{
			ConsumerGroups: true, GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true,
			Persistent: true, ForceShort: true,
		},
		func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, run+t.Name()) },
		inGroup,
	)
}

func stockSubscriber(t *testing.T, group, topic string) (message.Subscriber, <-chan *message.Message) {
	settings := stock.DefaultSaramaSubscriberConfig()
	settings.Version = sarama.DefaultVersion
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	settings.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	sub, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers: testenv.Brokers(t), ConsumerGroup: group, Unmarshaler: stock.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
	}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	return sub, messages
}

func TestWatermillKafkaReadsOurMessages(t *testing.T) {
	t.Parallel()
	topic := testenv.Topic(t, 1)
	sent := keyed("id", "order-1", []byte("payload"))
	sent.Metadata.Set("tenant", "acme")
	require.NoError(t, sharedBroker(t).publisher(kafka.PublisherConfig{}).Publish(topic, sent))
	_, messages := stockSubscriber(t, testenv.Name(t), topic)
	got := testenv.Await(t, messages)
	require.True(t, sent.Equals(got), "got %+v", got)
}

func TestWeReadWatermillKafkasMessages(t *testing.T) {
	t.Parallel()
	topic := testenv.Topic(t, 1)
	settings := stock.DefaultSaramaSyncPublisherConfig()
	settings.Version = sarama.DefaultVersion
	pub, err := stock.NewPublisher(stock.PublisherConfig{Brokers: testenv.Brokers(t), Marshaler: stock.DefaultMarshaler{}, OverwriteSaramaConfig: settings}, nil)
	require.NoError(t, err)
	defer pub.Close()
	sent := keyed("id", "order-1", []byte("payload"))
	require.NoError(t, pub.Publish(topic, sent))

	_, messages := sharedBroker(t).subscribe(topic, kafka.SubscriberConfig{})
	got := testenv.Await(t, messages)
	require.WithinDuration(t, time.Now(), millrace.Time(got), time.Minute)
	require.Equal(t, got.Metadata[millrace.MetaTime], got.Metadata[wire.MetaRecordTime], "the time is only the record's")
	delete(got.Metadata, millrace.MetaTime)
	delete(got.Metadata, wire.MetaRecordTime)
	delete(got.Metadata, millrace.MetaPosition)
	require.True(t, sent.Equals(got), "got %+v", got)
}

func TestGroupCanMoveFromWatermillKafkaOneInstanceAtATime(t *testing.T) {
	t.Parallel()
	b, topic, group := sharedBroker(t), testenv.Topic(t, 2), testenv.Name(t)
	old, _ := stockSubscriber(t, group, topic)
	b.awaitMembers(group, 1)

	_, messages := b.subscribe(topic, kafka.SubscriberConfig{Group: group})
	b.awaitMembers(group, 2)
	require.NoError(t, old.Close())
	b.produce(topic, append(named(0, "a1"), named(1, "b1")...)...)
	// The rebalance may bring a message twice.
	for seen := map[string]bool{}; !seen["a1"] || !seen["b1"]; {
		msg := testenv.Await(t, messages)
		seen[string(msg.Payload)] = true
		msg.Ack()
	}
}
