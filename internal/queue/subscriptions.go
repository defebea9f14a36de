package queue

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Subscriptions is the life cycle that Watermill asks of a subscriber: each
// channel closes when its context ends or the subscriber is closed.
type Subscriptions struct {
	mu      sync.Mutex
	closed  bool
	cancels map[chan *message.Message]context.CancelFunc
	running sync.WaitGroup
}

// Start calls open with the subscription's context, and then runs the function
// that it returns.
func (s *Subscriptions) Start(ctx context.Context, open func(context.Context) (func(chan<- *message.Message), error)) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		cancel()
		return nil, errors.New("the subscriber is closed")
	}
	if s.cancels == nil {
		s.cancels = map[chan *message.Message]context.CancelFunc{}
	}
	s.cancels[out] = cancel
	s.running.Add(1)
	s.mu.Unlock()

	end := func() {
		cancel()
		close(out)
		s.mu.Lock()
		delete(s.cancels, out)
		s.mu.Unlock()
		s.running.Done()
	}
	run, err := open(ctx)
	if err != nil {
		end()
		return nil, err
	}
	go func() {
		defer end()
		run(out)
	}()
	return out, nil
}

// Close ends every subscription and waits for it.
func (s *Subscriptions) Close() {
	s.mu.Lock()
	s.closed = true
	for _, cancel := range s.cancels {
		cancel()
	}
	s.mu.Unlock()
	s.running.Wait()
}
