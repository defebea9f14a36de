package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka/internal/produce"
)

const (
	// recordBytesCeiling leaves room in Kafka's default request limit of 100 MiB.
	recordBytesCeiling = 64 << 20

	// A broker that is creating a topic says that it does not exist, so a topic is
	// refused only once it has been missing for a while. A batch waits less, since
	// other events wait behind it and the relay tries refused ones again.
	publishTopicWait = 3 * time.Second
	batchTopicWait   = 300 * time.Millisecond
)

// PublisherConfig configures a [Publisher]. Only Brokers is required.
type PublisherConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// TLS turns on TLS. An empty tls.Config trusts the system's authorities.
	TLS *tls.Config
	// SASL turns on authentication.
	SASL SASL
	// ClientID is the name under which brokers log this client and count its quota.
	// The default is "millrace".
	ClientID string
	// Compression defaults to [CompressionSnappy].
	Compression Compression
	// Partitioning defaults to the one that a relay's schema has stored, or else to [JavaPartitioning].
	Partitioning Partitioning
	// Timeout is how long one call keeps trying before it returns an error.
	// The default is 10 seconds.
	Timeout time.Duration
	// MaxRecordBytes is the size above which a record is refused without being
	// sent, counting its key, headers and framing. The default, 1 MiB, fits every
	// event that the outbox takes. Raise it along with max.message.bytes.
	MaxRecordBytes int
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Publisher sends messages to Kafka, idempotently and to all in-sync replicas.
// It is safe for concurrent use, and concurrent calls share round trips.
type Publisher struct {
	producer    *produce.Producer
	partitioner string
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher checks cfg and returns a Publisher. It connects on first use, so
// a service can start while Kafka is down.
func NewPublisher(cfg PublisherConfig) (*Publisher, error) {
	p, err := newPublisher(cfg)
	if err != nil {
		return nil, fmt.Errorf("kafka: publisher: %w", err)
	}
	return p, nil
}

func newPublisher(cfg PublisherConfig) (*Publisher, error) {
	err := errors.Join(
		setDuration("Timeout", &cfg.Timeout, 10*time.Second, 10*time.Millisecond),
		// Just under a broker's default max.message.bytes.
		setNumber("MaxRecordBytes", &cfg.MaxRecordBytes, 1<<20),
	)
	if err != nil {
		return nil, err
	}
	if cfg.MaxRecordBytes > recordBytesCeiling {
		return nil, fmt.Errorf("MaxRecordBytes is %d: use at most %d", cfg.MaxRecordBytes, recordBytesCeiling)
	}
	partitioner, known := partitionerNames[cfg.Partitioning]
	if !known {
		return nil, fmt.Errorf("unknown Partitioning %d: use JavaPartitioning or SaramaPartitioning", cfg.Partitioning)
	}
	codec, err := cfg.Compression.codec()
	if err != nil {
		return nil, err
	}
	logger := cmp.Or(cfg.Logger, slog.Default())
	opts, err := clientOptions(cfg.Brokers, cfg.ClientID, cfg.TLS, cfg.SASL, logger)
	if err != nil {
		return nil, err
	}
	p := &Publisher{partitioner: partitioner}
	p.producer, err = produce.New(produce.Config{
		Options: opts, Compression: codec, Logger: logger,
		Partitioner: p.partitionerFor, Timeout: cfg.Timeout, MaxRecordBytes: cfg.MaxRecordBytes,
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Publish sends messages and returns nil once the broker has acknowledged them
// all. Messages that share a millrace.MetaKey arrive in order, and none
// arrives unless all before it have. The call ends early if the context of the
// first message does.
//
// The error is that of the first message that failed; others may have arrived.
// It wraps outbox.ErrRefused if the broker will not take that message.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if len(messages) == 0 {
		return nil
	}
	records := make([]wire.Record, len(messages))
	for i, msg := range messages {
		records[i] = wire.NewRecord(topic, msg)
	}
	for i, err := range p.producer.Send(messages[0].Context(), records, publishTopicWait) {
		if err != nil {
			return fmt.Errorf("publish message %q to %q: %w", messages[i].UUID, topic, err)
		}
	}
	return nil
}

// PublishBatch implements outbox.BatchPublisher, and takes outbox.Records. It keeps
// no reference to the records' bytes after it returns.
func (p *Publisher) PublishBatch(ctx context.Context, records []wire.Record) []error {
	if len(records) == 0 {
		return nil
	}
	return p.producer.Send(ctx, records, batchTopicWait)
}

// DescribeTopic returns a topic's settings as an outbox.TopicInfo, for admin's Doctor.
// It creates nothing, and fails only if the brokers cannot be asked.
func (p *Publisher) DescribeTopic(ctx context.Context, name string) (wire.TopicInfo, error) {
	return p.producer.DescribeTopic(ctx, name)
}

// Close gives calls in progress two seconds to finish, fails those that have not,
// and closes the connections. It may be called many times and concurrently.
func (p *Publisher) Close() error {
	p.producer.Close()
	return nil
}
