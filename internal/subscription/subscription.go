// Package subscription is the life cycle that Watermill asks of a subscriber: each
// channel closes when its context ends or the subscriber is closed, and Close waits
// for all of them.
package subscription

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

var (
	// ErrClosed refuses a subscription after [Set.Close].
	ErrClosed = errors.New("the subscriber is closed")
	// ErrTaken refuses a second subscription to a topic. See [Set.StartExclusive].
	ErrTaken = errors.New("the topic already has a subscription")
)

// Open prepares a subscription, and returns the function that runs it. ctx ends when
// the subscription must end. An error from Open is the error of Subscribe.
type Open func(ctx context.Context) (Run, error)

// Run sends messages until the context that [Open] was given ends. When it returns,
// out is closed, so nothing that it started may send after that.
type Run = func(out chan<- *message.Message)

// Set holds the subscriptions of one subscriber. The zero value is ready to use, and
// it is safe for concurrent use.
type Set struct {
	mu      sync.Mutex
	closed  bool
	members map[*member]struct{}
	running sync.WaitGroup
}

type member struct {
	// topic is empty unless the subscription is exclusive.
	topic  string
	ctx    context.Context
	cancel context.CancelFunc
}

// Start calls open, runs what it returns in the background, and returns the channel
// of messages.
func (s *Set) Start(ctx context.Context, open Open) (<-chan *message.Message, error) {
	return s.StartExclusive(ctx, "", open)
}

// StartExclusive is like [Set.Start], but returns [ErrTaken] while the context of
// another exclusive subscription to topic has not ended.
func (s *Set) StartExclusive(ctx context.Context, topic string, open Open) (<-chan *message.Message, error) {
	ctx, cancel := context.WithCancel(ctx)
	m := &member{topic: topic, ctx: ctx, cancel: cancel}
	if err := s.add(m); err != nil {
		cancel()
		return nil, err
	}
	run, err := open(ctx)
	if err != nil {
		s.remove(m)
		return nil, err
	}
	out := make(chan *message.Message)
	go func() {
		defer s.remove(m)
		defer close(out)
		run(out)
	}()
	return out, nil
}

func (s *Set) add(m *member) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	for other := range s.members {
		if m.topic != "" && other.topic == m.topic && other.ctx.Err() == nil {
			return ErrTaken
		}
	}
	if s.members == nil {
		s.members = map[*member]struct{}{}
	}
	s.members[m] = struct{}{}
	s.running.Add(1)
	return nil
}

func (s *Set) remove(m *member) {
	m.cancel()
	s.mu.Lock()
	delete(s.members, m)
	s.mu.Unlock()
	s.running.Done()
}

// Cancel ends the context of every subscription, and refuses new ones.
func (s *Set) Cancel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for m := range s.members {
		m.cancel()
	}
}

// Close is Cancel, and then waits until the channels are closed. It may be called many times.
func (s *Set) Close() {
	s.Cancel()
	s.running.Wait()
}
