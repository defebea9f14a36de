package wmkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/expiry"
	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/subscription"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka/internal/check"
)

// SubscriberConfig configures [NewSubscriber]. Brokers and Group are required.
type SubscriberConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// Group is the consumer group. Two handlers of the same topic need one each.
	Group string
	// Sarama holds further settings, such as TLS and SASL. Start from sarama.NewConfig.
	Sarama *sarama.Config
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// NewSubscriber returns a subscriber that starts a new group at the earliest
// offset, skips aborted transactions, and sets millrace.MetaKey,
// millrace.MetaTime and millrace.MetaPosition. It refuses a second
// subscription to a topic, which would split the events with the first.
func NewSubscriber(cfg SubscriberConfig) (message.Subscriber, error) {
	brokers, err := check.Brokers(cfg.Brokers)
	err = errors.Join(err, check.Group(cfg.Group))
	if err != nil {
		return nil, fmt.Errorf("wmkafka: subscriber: %w", err)
	}
	settings := copyOf(cfg.Sarama)
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	settings.Consumer.IsolationLevel = sarama.ReadCommitted
	settings.Consumer.Group.ResetInvalidOffsets = true
	settings.Consumer.Return.Errors = true
	if err := settings.Validate(); err != nil {
		return nil, fmt.Errorf("wmkafka: subscriber: %w", err)
	}
	return &subscriber{brokers: brokers, group: cfg.Group, settings: settings, logger: cmp.Or(cfg.Logger, slog.Default())}, nil
}

type subscriber struct {
	brokers       []string
	group         string
	settings      *sarama.Config
	logger        *slog.Logger
	subscriptions subscription.Set
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.subscriptions.StartExclusive(ctx, topic, func(ctx context.Context) (subscription.Run, error) {
		return s.open(ctx, topic)
	})
	if errors.Is(err, subscription.ErrTaken) {
		err = check.SecondSubscription(s.group, topic)
	}
	if err != nil {
		return nil, fmt.Errorf("wmkafka: subscribe: %w", err)
	}
	return messages, nil
}

// open starts a watermill-kafka subscriber for one topic, which runs until ctx ends.
func (s *subscriber) open(ctx context.Context, topic string) (subscription.Run, error) {
	if err := wire.CheckTopic(topic); err != nil {
		return nil, err
	}
	client, err := sarama.NewClient(s.brokers, s.settings)
	if err != nil {
		return nil, err
	}
	m := &member{
		log:     topicLog{client: client, group: s.group, topic: topic},
		expired: expiry.NewReporter(s.logger, s.group, topic),
	}
	if _, err := flow.Attach(ctx, s.group, m.log); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	inner, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers:               s.brokers,
		ConsumerGroup:         s.group,
		Unmarshaler:           unmarshaler{},
		OverwriteSaramaConfig: s.settings,
		Tracer:                claimHook{member: m, beforeConnect: paceReconnects(ctx)},
	}, watermillLogger(s.logger))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	messages, err := inner.Subscribe(ctx, topic)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return func(out chan<- *message.Message) {
		m.forwardAll(messages, out)
		_ = client.Close() // It fails only if it is closed already.
	}, nil
}

func (s *subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}

type unmarshaler struct{}

func (unmarshaler) Unmarshal(in *sarama.ConsumerMessage) (*message.Message, error) {
	var decoder wire.Decoder
	for _, h := range in.Headers {
		decoder.Header(string(h.Key), h.Value)
	}
	origin := wire.Origin{Topic: in.Topic, Partition: in.Partition, Offset: in.Offset, Timestamp: in.Timestamp}
	record := decoder.Record(origin, in.Key, nil)
	msg := message.NewMessage("", nil)
	record.CopyTo(msg)
	// Each delivery copies the payload, so it can stay in sarama's buffer until then.
	msg.Payload = in.Value
	return msg, nil
}
