package wmkafka

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/eapache/go-resiliency/breaker"

	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka/internal/check"
)

// minMessageBytes fits every event that the outbox takes.
const minMessageBytes = 1 << 20

// PublisherConfig configures [NewPublisher]. Only Brokers is required.
type PublisherConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// Sarama holds further settings, such as TLS and SASL. Start from sarama.NewConfig.
	// Metadata is refreshed at least every 10 seconds.
	Sarama *sarama.Config
	// Partitioner defaults to the one that a relay's schema has stored, or else to the
	// Java client's. Pass sarama.NewHashPartitioner for a topic that sarama's default
	// has been writing keys to.
	Partitioner sarama.PartitionerConstructor
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// NewPublisher connects to the brokers and returns an idempotent publisher that
// waits for all in-sync replicas and sends millrace.MetaKey as the key. Its
// errors wrap outbox.ErrRefused when the broker will not take the message.
func NewPublisher(cfg PublisherConfig) (message.Publisher, error) {
	brokers, err := check.Brokers(cfg.Brokers)
	if err != nil {
		return nil, fmt.Errorf("wmkafka: publisher: %w", err)
	}
	settings := copyOf(cfg.Sarama)
	settings.Producer.RequiredAcks = sarama.WaitForAll
	settings.Producer.Idempotent = true
	settings.Net.MaxOpenRequests = 1
	settings.Producer.Retry.Max = max(settings.Producer.Retry.Max, 10)
	settings.Producer.Return.Successes = true
	settings.Producer.Return.Errors = true
	settings.Producer.MaxMessageBytes = max(settings.Producer.MaxMessageBytes, minMessageBytes)
	settings.Metadata.RefreshFrequency = min(cmp.Or(settings.Metadata.RefreshFrequency, maxMetadataAge), maxMetadataAge)
	settings.Producer.Partitioner = withKeyLayout(newSchemaPartitioner, brokers, settings)
	if cfg.Partitioner != nil {
		settings.Producer.Partitioner = withKeyLayout(cfg.Partitioner, brokers, settings)
	}
	inner, err := stock.NewPublisher(stock.PublisherConfig{
		Brokers:               brokers,
		Marshaler:             marshaler{},
		OverwriteSaramaConfig: settings,
	}, watermillLogger(cfg.Logger))
	if err != nil {
		return nil, fmt.Errorf("wmkafka: publisher: %w", err)
	}
	return &publisher{inner: inner, partitioner: partitionerName(cfg.Partitioner)}, nil
}

type publisher struct {
	// mu is shared by sends. It is exclusive for a send that must be alone in its
	// batch, and for Close, which the stock publisher does not guard.
	mu    sync.RWMutex
	inner *stock.Publisher
	// topicErrs holds the error of each topic whose last send was refused.
	topicErrs   sync.Map
	partitioner string
}

// Partitioner is what a relay stores with its schema.
func (p *publisher) Partitioner() string { return p.partitioner }

func (p *publisher) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if err := p.publish(topic, msg); err != nil {
			return fmt.Errorf("wmkafka: publish to %q: %w", topic, err)
		}
	}
	return nil
}

func (p *publisher) publish(topic string, msg *message.Message) error {
	if err := wire.CheckTopic(topic); err != nil {
		return fmt.Errorf("%w: %w", wire.ErrRefused, err)
	}
	err := p.send(p.mu.RLocker(), topic, msg)
	if aboutBatch(err) {
		// Concurrent sends share batches, so the fault may be another message's.
		err = p.send(&p.mu, topic, msg)
	}
	err = p.seeThroughBreaker(topic, err)
	// Once running, sarama's only complaint about configuration is MaxMessageBytes.
	_, tooLarge := errors.AsType[sarama.ConfigurationError](err)
	switch {
	case errors.Is(err, sarama.ErrTopicAuthorizationFailed):
		return fmt.Errorf("%w: grant this user Write on topic %q, and create it if it is missing: %w", wire.ErrRefused, topic, err)
	case tooLarge, aboutBatch(err), errors.Is(err, sarama.ErrUnknownTopicOrPartition):
		return fmt.Errorf("%w: %w", wire.ErrRefused, err)
	}
	return cmp.Or(topicRefusal(topic, err), err)
}

func (p *publisher) send(lock sync.Locker, topic string, msg *message.Message) error {
	lock.Lock()
	defer lock.Unlock()
	return p.inner.Publish(topic, msg)
}

// seeThroughBreaker gives the cause of an error that says only that sarama has
// stopped trying a topic, as it does for ten seconds after three failures.
func (p *publisher) seeThroughBreaker(topic string, err error) error {
	switch {
	case errors.Is(err, breaker.ErrBreakerOpen):
		if cause, ok := p.topicErrs.Load(topic); ok {
			return fmt.Errorf("%w, after: %w", err, cause.(error))
		}
	case aboutTopic(err):
		p.topicErrs.Store(topic, err)
	default:
		p.topicErrs.Delete(topic)
	}
	return err
}

func (p *publisher) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inner.Close()
}

func aboutBatch(err error) bool {
	return isAny(err, sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge, sarama.ErrInvalidRecord, sarama.ErrInvalidMessage)
}

func aboutTopic(err error) bool {
	return errors.Is(err, sarama.ErrUnknownTopicOrPartition) || topicRefusal("", err) != nil
}

func topicRefusal(topic string, err error) error {
	code, ok := errors.AsType[sarama.KError](err)
	if !ok {
		return nil
	}
	return wire.TopicRefusal(topic, int16(code), err)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

type marshaler struct{}

func (marshaler) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	record := wire.NewRecord(topic, msg)
	out := &sarama.ProducerMessage{Topic: topic, Metadata: msg.Context(), Headers: make([]sarama.RecordHeader, len(record.Headers))}
	for i, h := range record.Headers {
		out.Headers[i] = sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value}
	}
	if record.Key != nil {
		out.Key = sarama.ByteEncoder(record.Key)
	}
	if record.Payload != nil {
		out.Value = sarama.ByteEncoder(record.Payload)
	}
	return out, nil
}
