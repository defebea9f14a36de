package middleware

import (
	"context"
	"fmt"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/subscription"
)

// Subscriber wraps any Watermill subscriber so that it also delivers the handler's
// stored messages as they fall due. They pass through the router like any other,
// so they meet the same middleware and stop with it. Use it only for handlers that
// this consumer wraps. Closing it closes sub.
//
// It also puts the handler on record, for package admin and the command to see and steer.
func (c *Consumer[T]) Subscriber(sub message.Subscriber) message.Subscriber {
	return c.SubscriberFor("", sub)
}

// SubscriberFor is [Consumer.Subscriber] for the one handler that has this name in the router.
// The handler is on record under its name from the start, and not only from its first message.
func (c *Consumer[T]) SubscriberFor(handler string, sub message.Subscriber) message.Subscriber {
	s, wrapped := sub.(*subscriber)
	if c.engine.NoInbox || wrapped && s.inbox == c.engine.Inbox() {
		return sub
	}
	return &subscriber{name: handler, inbox: c.engine.Inbox(), inner: sub}
}

type subscriber struct {
	name          string
	inbox         *engine.Inbox
	inner         message.Subscriber
	subscriptions subscription.Set
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.subscriptions.Start(ctx, func(ctx context.Context) (subscription.Run, error) {
		return s.inbox.Subscribe(ctx, topic, s.name, s.inner)
	})
	if err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	return messages, nil
}

func (s *subscriber) Close() error {
	// Messages that have not started must learn of the shutdown before sub waits for them.
	s.subscriptions.Cancel()
	err := s.inner.Close()
	s.subscriptions.Close()
	return err
}

// String is what the router reports as the subscriber's name.
func (s *subscriber) String() string {
	if named, ok := s.inner.(fmt.Stringer); ok {
		return named.String()
	}
	return strings.TrimLeft(fmt.Sprintf("%T", s.inner), "*")
}
