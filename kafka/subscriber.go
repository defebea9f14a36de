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

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/subscription"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka/internal/check"
	"github.com/millrace-go/millrace/kafka/internal/consume"
)

// SubscriberConfig configures a [Subscriber]. Brokers and Group are required.
type SubscriberConfig struct {
	// Brokers holds host:port addresses. One entry may hold several, separated by
	// commas or white space.
	Brokers []string
	// Group is the consumer group. Instances of a service share one, and so share
	// the work. Two handlers of the same topic need one each.
	Group string
	// StartFromNow has a group that has no offsets for a topic skip the records that are in
	// it, and commit that at once. By default it starts at the oldest. A partition that is
	// added later is read from its start either way.
	StartFromNow bool
	// TLS turns on TLS. An empty tls.Config trusts the system's authorities.
	TLS *tls.Config
	// SASL turns on authentication.
	SASL SASL
	// ClientID is the name under which brokers log this client and count its quota.
	// The default is "millrace".
	ClientID string
	// Concurrency is the most messages that one subscription has out without an
	// Ack or Nack. The default is 256, and more for a handler of package middleware
	// that takes batches. A value that is set is never exceeded.
	Concurrency int
	// BufferBytes is how much the Subscriber reads ahead, over all its topics and
	// after decompression, before it stops fetching its fullest partitions.
	// The default is 32 MiB.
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
	cfg           consume.Config
	subscriptions subscription.Set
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
	mayWiden := cfg.Concurrency == 0
	err := errors.Join(
		check.Group(cfg.Group),
		setNumber("Concurrency", &cfg.Concurrency, 256),
		setNumber("BufferBytes", &cfg.BufferBytes, 32<<20),
		setDuration("MaxNackDelay", &cfg.MaxNackDelay, 10*time.Second, time.Millisecond),
		setDuration("DrainTimeout", &cfg.DrainTimeout, 5*time.Second, time.Millisecond),
		setDuration("SessionTimeout", &cfg.SessionTimeout, 15*time.Second, 100*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}
	logger := cmp.Or(cfg.Logger, slog.Default())
	opts, err := clientOptions(cfg.Brokers, cfg.ClientID, cfg.TLS, cfg.SASL, logger)
	if err != nil {
		return nil, err
	}
	s := &Subscriber{cfg: consume.Config{
		Options:        opts,
		Group:          cfg.Group,
		StartFromNow:   cfg.StartFromNow,
		Concurrency:    cfg.Concurrency,
		MayWiden:       mayWiden,
		Budget:         consume.NewBudget(cfg.BufferBytes),
		MaxNackDelay:   cfg.MaxNackDelay,
		DrainTimeout:   cfg.DrainTimeout,
		SessionTimeout: cfg.SessionTimeout,
		Logger:         logger,
	}}
	return s, s.cfg.Check()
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
	messages, err := s.subscriptions.StartExclusive(ctx, topic, func(ctx context.Context) (subscription.Run, error) {
		if err := wire.CheckTopic(topic); err != nil {
			return nil, err
		}
		log := consume.NewLog(s.cfg, topic)
		link, err := flow.Attach(ctx, s.cfg.Group, log)
		return func(out chan<- *message.Message) { log.Run(ctx, link, out) }, err
	})
	switch {
	case errors.Is(err, subscription.ErrClosed):
		return nil, ErrClosed
	case errors.Is(err, subscription.ErrTaken):
		return nil, fmt.Errorf("kafka: subscribe: %w", check.SecondSubscription(s.cfg.Group, topic))
	case err != nil:
		return nil, fmt.Errorf("kafka: subscribe: %w", err)
	}
	return messages, nil
}

// Close ends every subscription and waits for them: at most DrainTimeout for
// handlers, then five seconds to commit and leave the group. It may be called
// many times and concurrently.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}
