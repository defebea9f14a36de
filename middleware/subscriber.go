package middleware

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/queue"
)

// Subscriber wraps any Watermill subscriber so that it also delivers the handler's
// stored messages as they fall due. They pass through the router like any other,
// so they meet the same middleware and stop with it. Use it only for handlers that
// this consumer wraps. Closing it closes sub.
func (c *Consumer[T]) Subscriber(sub message.Subscriber) message.Subscriber {
	if s, wrapped := sub.(*subscriber); c.core.noInbox || wrapped && s.core == c.core {
		return sub
	}
	return &subscriber{core: c.core, inner: sub}
}

type subscriber struct {
	core          *core
	inner         message.Subscriber
	subscriptions queue.Subscriptions
}

// arrival is the context of a message that came through a subscription.
type arrival struct {
	context.Context
	*subscription
	// content is a live message before any middleware has had it. That is what must
	// be stored, or one that decodes or decrypts would do so twice.
	content queue.Content
	// original is the subscriber's own message, which a middleware may have copied.
	original *message.Message
}

type arrivalKey struct{ core *core }

func (a *arrival) Value(key any) any {
	if key == (arrivalKey{a.core}) {
		return a
	}
	return a.Context.Value(key)
}

func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return s.subscriptions.Start(ctx, func(ctx context.Context) (func(chan<- *message.Message), error) {
		sub := &subscription{core: s.core, feed: queue.NewFeed(s.core.lookout, topic, s.core.policy), noted: map[string]int{}}
		if err := sub.feed.Check(ctx); err != nil {
			return nil, fmt.Errorf("middleware: open the inbox: %w", err)
		}
		live, err := s.inner.Subscribe(ctx, topic)
		return func(out chan<- *message.Message) {
			feeding, stop := context.WithCancel(&arrival{Context: ctx, subscription: sub})
			var feed sync.WaitGroup
			feed.Go(func() { sub.feed.Run(feeding, out) })
			for msg := range live {
				msg.SetContext(&arrival{msg.Context(), sub, queue.ContentOf(msg), msg})
				select {
				case out <- msg:
				case <-ctx.Done():
					msg.Nack()
				}
			}
			stop()
			feed.Wait()
		}, err
	})
}

func (s *subscriber) Close() error {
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

// subscription is one handler's stream of live and stored messages.
type subscription struct {
	core *core
	feed *queue.Feed

	mu    sync.Mutex
	noted map[string]int // by partition
}

// The first new messages of each partition are noted before they run. A message that
// kills the process leaves no other trace, but each restart brings it nearer the
// front, as those before it are handled or noted. Noting halves the speed, so a
// consumer with many partitions soon falls back to the least for each.
const (
	probationers       = 64
	fewestProbationers = 2
	probationersInAll  = 256
)

func (s *subscription) wantsProbation(d *delivery) bool {
	position := d.msg.Metadata[millrace.MetaPosition]
	partition := position[:strings.LastIndexByte(position, '/')+1]
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.noted[partition]
	if n >= probationers || n >= fewestProbationers && s.core.noted.Load() >= probationersInAll || n == 0 && len(s.noted) >= 10_000 {
		return false
	}
	s.core.noted.Add(1)
	s.noted[strings.Clone(partition)] = n + 1
	return true
}
