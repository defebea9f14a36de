package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/kafka/internal/check"
)

// SubscriberConfig configures a [Subscriber]. Brokers and Group are required.
type SubscriberConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// Group is the consumer group. Instances of a service share one, and so share
	// the work. Two handlers of the same topic need one each.
	Group string
	// TLS turns on TLS. An empty tls.Config trusts the system's authorities.
	TLS *tls.Config
	// SASL turns on authentication.
	SASL SASL
	// Concurrency is the most messages that one subscription has out without an
	// Ack or Nack. The default is 64.
	Concurrency int
	// BufferBytes is how much one subscription reads ahead before it stops fetching
	// its fullest partitions. The default is 32 MiB.
	BufferBytes int
	// MaxNackDelay caps the wait before a nacked message comes again, which starts
	// at 50 ms and doubles. The default is 10 seconds.
	MaxNackDelay time.Duration
	// DrainTimeout is how long handlers have to finish on shutdown, or when their
	// partition moves, before their contexts are canceled. The default is 5 seconds.
	DrainTimeout time.Duration
	// SessionTimeout is how long a consumer that died keeps its partitions. Brokers
	// accept 6 seconds and up by default. The default is 15 seconds.
	SessionTimeout time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Subscriber consumes topics as a member of a consumer group. It delivers many
// keys at once and one message of each key at a time, and commits an offset only
// when all before it have been acked. It is safe for concurrent use.
type Subscriber struct {
	cfg    SubscriberConfig
	opts   []kgo.Opt
	claims check.Subscriptions

	// mu orders the start of a subscription with the end of open.
	mu      sync.Mutex
	open    context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

var _ message.Subscriber = (*Subscriber)(nil)

// NewSubscriber checks cfg and returns a Subscriber. It does not connect.
func NewSubscriber(cfg SubscriberConfig) (*Subscriber, error) {
	s, err := newSubscriber(cfg)
	if err != nil {
		return nil, fmt.Errorf("kafka: subscriber: %w", err)
	}
	return s, nil
}

func newSubscriber(cfg SubscriberConfig) (*Subscriber, error) {
	err := errors.Join(
		check.Group(cfg.Group),
		setDefault("Concurrency", &cfg.Concurrency, 64),
		setDefault("BufferBytes", &cfg.BufferBytes, 32<<20),
		setDefault("MaxNackDelay", &cfg.MaxNackDelay, 10*time.Second),
		setDefault("DrainTimeout", &cfg.DrainTimeout, 5*time.Second),
		setDefault("SessionTimeout", &cfg.SessionTimeout, 15*time.Second),
	)
	if err != nil {
		return nil, err
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	opts, err := clientOptions(cfg.Brokers, cfg.TLS, cfg.SASL, cfg.Logger)
	if err != nil {
		return nil, err
	}
	opts = consumerOptions(opts, cfg)
	if err := kgo.ValidateOpts(opts...); err != nil {
		return nil, err
	}
	// fmt prints unexported fields without asking them to hide anything.
	cfg.SASL = SASL{}
	s := &Subscriber{cfg: cfg, opts: opts}
	s.open, s.close = context.WithCancel(context.Background())
	return s, nil
}

// Subscribe consumes topic until ctx ends or the Subscriber is closed. It then
// lets handlers finish, commits, and closes the channel. If the brokers are down
// or the topic does not exist, it logs that and keeps trying.
//
// A message's context has the values of ctx. It ends on Ack or Nack, when the
// partition is lost, or when DrainTimeout runs out.
//
// A second subscription to a topic is refused while the first is running, because
// the two would split the topic's events between them.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	if err := s.claims.Claim(ctx, s.cfg.Group, topic); err != nil {
		cancel()
		return nil, fmt.Errorf("kafka: subscribe: %w", err)
	}
	out := make(chan *message.Message)
	s.running.Go(func() {
		defer close(out)
		defer cancel()
		defer context.AfterFunc(s.open, cancel)()
		for ctx.Err() == nil {
			if err := consume(ctx, s.cfg, s.opts, topic, out); err != nil {
				s.cfg.Logger.Error("kafka: cannot subscribe", "group", s.cfg.Group, "topic", topic, "err", err)
				return
			}
		}
	})
	return out, nil
}

// Close ends every subscription and waits for them: at most DrainTimeout for
// handlers, then five seconds to commit and leave the group. It may be called
// many times and concurrently.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}
