package inbox

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/subscription"
)

// Subscriber is a Watermill subscriber for what a [Publisher] has stored. It
// delivers many keys at once and one message of a key at a time. Ack deletes the
// message, and Nack is a failed attempt. Delivery is at least once; wrap the
// handler with package middleware for one effect, and to have its errors recorded.
type Subscriber struct {
	inbox         *engine.Inbox
	subscriptions subscription.Set
}

// NewSubscriber returns a subscriber for the consumer's inbox.
func NewSubscriber(pool *pgxpool.Pool, cfg Config) (*Subscriber, error) {
	consumer, err := cfg.consumer(pool)
	if err != nil {
		return nil, err
	}
	policy, err := retry.Policy(cfg.Policy).WithDefaults()
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return &Subscriber{inbox: engine.NewInbox(consumer, policy)}, nil
}

// Subscribe delivers the topic's messages until ctx ends or the subscriber is
// closed. All subscriptions of a consumer to a topic, in any process, share its
// messages between them.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	out, err := s.subscriptions.Start(ctx, func(ctx context.Context) (subscription.Run, error) {
		return s.inbox.Subscribe(ctx, topic, "", nil)
	})
	if err != nil {
		return nil, fmt.Errorf("inbox: subscribe to %q: %w", topic, err)
	}
	return out, nil
}

// Close ends the subscriptions. A message that is not acked within five seconds is
// delivered again later, and that does not count as an attempt.
func (s *Subscriber) Close() error {
	s.subscriptions.Close()
	return nil
}
