package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
)

const (
	// recordBytesCeiling leaves room in Kafka's default request limit of 100 MiB.
	recordBytesCeiling = 64 << 20
	// closeGrace is how long Close lets calls in progress run.
	closeGrace = 2 * time.Second

	// A broker that is creating a topic says that it does not exist, so a topic is
	// refused only once it has been missing for a while. A batch waits less, since
	// other events wait behind it and the relay tries refused ones again.
	publishPatience = 3 * time.Second
	batchPatience   = 300 * time.Millisecond
)

var retryDelay = pause.Backoff{Min: 10 * time.Millisecond, Max: 200 * time.Millisecond}

// PublisherConfig configures a [Publisher]. Only Brokers is required.
type PublisherConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// TLS turns on TLS. An empty tls.Config trusts the system's authorities.
	TLS *tls.Config
	// SASL turns on authentication.
	SASL SASL
	// Partitioning defaults to [JavaPartitioning].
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
	timeout        time.Duration
	maxRecordBytes int
	topics         *topics
	lanes          *lanes
	connections    *connectionWatch

	// alive ends when Close gives up on the calls in progress.
	alive     context.Context
	abort     context.CancelFunc
	closeOnce sync.Once

	mu     sync.Mutex
	closed bool
	calls  sync.WaitGroup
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
		setDefault("Timeout", &cfg.Timeout, 10*time.Second),
		// Just under a broker's default max.message.bytes.
		setDefault("MaxRecordBytes", &cfg.MaxRecordBytes, 1<<20),
	)
	if err != nil {
		return nil, err
	}
	if cfg.MaxRecordBytes > recordBytesCeiling {
		return nil, fmt.Errorf("MaxRecordBytes is %d: use at most %d", cfg.MaxRecordBytes, recordBytesCeiling)
	}
	partitioner, err := cfg.Partitioning.partitioner()
	if err != nil {
		return nil, err
	}
	opts, err := clientOptions(cfg.Brokers, cfg.TLS, cfg.SASL, cmp.Or(cfg.Logger, slog.Default()))
	if err != nil {
		return nil, err
	}
	p := &Publisher{
		timeout:        cfg.Timeout,
		maxRecordBytes: cfg.MaxRecordBytes,
		connections:    &connectionWatch{},
	}
	opts = append(opts, kgo.WithHooks(p.connections))
	if p.topics, err = newTopics(opts, partitioner); err != nil {
		return nil, err
	}
	p.lanes = newLanes(producerOptions(opts, p.maxRecordBytes))
	p.alive, p.abort = context.WithCancel(context.Background())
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
	for i, err := range p.publish(messages[0].Context(), records, publishPatience) {
		if err != nil {
			return fmt.Errorf("publish message %q to %q: %w", messages[i].UUID, topic, err)
		}
	}
	return nil
}

// PublishBatch implements outbox.BatchPublisher. It keeps no reference to the
// records' bytes after it returns.
func (p *Publisher) PublishBatch(ctx context.Context, records []wire.Record) []error {
	if len(records) == 0 {
		return nil
	}
	return p.publish(ctx, records, batchPatience)
}

func (p *Publisher) publish(ctx context.Context, records []wire.Record, patience time.Duration) []error {
	if !p.enter() {
		return slices.Repeat([]error{ErrClosed}, len(records))
	}
	defer p.calls.Done()

	start := time.Now()
	bounded, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	defer context.AfterFunc(p.alive, cancel)()

	c := newCall(records, p.maxRecordBytes)
	for failures := 1; bounded.Err() == nil; failures++ {
		if !p.lanes.send(p.topics.route(bounded, c, patience)) {
			break
		}
		if errs, final := c.finish(); final {
			return errs
		}
		p.topics.forget(c.troubledTopics())
		pause.For(bounded, retryDelay.After(failures))
	}

	switch {
	case ctx.Err() != nil:
		return c.abandon(ctx.Err(), p.connections.failureSince(start))
	case p.alive.Err() != nil:
		return c.abandon(ErrClosed, nil)
	default:
		timeout := fmt.Errorf("kafka: no acknowledgement within %s; check the brokers' health and addresses", p.timeout)
		return c.abandon(timeout, p.connections.failureSince(start))
	}
}

func (p *Publisher) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.calls.Add(1)
	}
	return !p.closed
}

// Close gives calls in progress two seconds to finish, fails those that have not,
// and closes the connections. It may be called many times and concurrently.
func (p *Publisher) Close() error {
	p.closeOnce.Do(func() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()

		grace := time.AfterFunc(closeGrace, p.abort)
		p.calls.Wait()
		grace.Stop()
		p.abort()
		p.lanes.close()
		p.topics.close()
	})
	return nil
}
