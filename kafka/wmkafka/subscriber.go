package wmkafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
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
	if err := errors.Join(err, check.Group(cfg.Group)); err != nil {
		return nil, fmt.Errorf("wmkafka: subscriber: %w", err)
	}
	settings := copyOf(cfg.Sarama)
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	settings.Consumer.IsolationLevel = sarama.ReadCommitted
	settings.Consumer.Return.Errors = true
	if err := settings.Validate(); err != nil {
		return nil, fmt.Errorf("wmkafka: subscriber: %w", err)
	}
	inner, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers:               brokers,
		ConsumerGroup:         cfg.Group,
		Unmarshaler:           unmarshaler{},
		OverwriteSaramaConfig: settings,
	}, watermillLogger(cfg.Logger))
	if err != nil {
		return nil, fmt.Errorf("wmkafka: subscriber: %w", err)
	}
	return &subscriber{Subscriber: inner, group: cfg.Group}, nil
}

type subscriber struct {
	message.Subscriber
	group  string
	claims check.Subscriptions
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (messages <-chan *message.Message, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
			err = fmt.Errorf("wmkafka: subscribe: %w", err)
		}
	}()
	if err := s.claims.Claim(ctx, s.group, topic); err != nil {
		return nil, err
	}
	return s.Subscriber.Subscribe(ctx, topic)
}

type unmarshaler struct{}

func (unmarshaler) Unmarshal(in *sarama.ConsumerMessage) (*message.Message, error) {
	var packed []byte
	for _, h := range in.Headers {
		packed = headers.Append(packed, h.Key, h.Value)
	}
	record := wire.Received{
		Topic: in.Topic, Partition: in.Partition, Offset: in.Offset, Timestamp: in.Timestamp.UnixMilli(),
		Key: string(in.Key), Headers: string(packed), HeaderCount: len(in.Headers),
		// What follows the value in sarama's buffer is the next record.
		Payload: slices.Clip(in.Value),
	}
	return record.Message(), nil
}
