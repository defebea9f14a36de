package engine

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/subscription"
)

// Subscription is one handler's stream of live and stored messages.
//
// Watermill does not tell a subscriber which handler it feeds. Until a message has reached
// the handler, the subscription offers it one stored message at a time of any of the
// consumer's handlers on the topic, and so learns its name.
type Subscription struct {
	inbox *Inbox
	// topic has been through pg.Name.
	topic string
	// storeFirst: its messages are a Publisher's, and its handler need not be wrapped.
	storeFirst bool
	handler    atomic.Pointer[handler]
	// out is set before the handler is put on record, which lets a term begin.
	out chan<- *message.Message
	// lifetime ends, and stopping is closed, when the subscription ends.
	lifetime context.Context
	stopping <-chan struct{}
	// due is raised when stored messages are due.
	due pause.Signal
	// suspectsDue is set when some of those are suspects, until the feed finds none.
	suspectsDue atomic.Bool
	// widened is how many stored keys the handler has asked to have at once.
	widened atomic.Int64

	steering
}

// Subscribe opens a subscription to a subscriber's messages and to the stored ones. If live
// is nil, it is to those that a Publisher has stored. name is that of its handler, or empty
// if that is not known. It is a subscription.Open.
func (in *Inbox) Subscribe(ctx context.Context, topic, name string, live message.Subscriber) (subscription.Run, error) {
	if err := in.consumer.Check(ctx); err != nil {
		return nil, fmt.Errorf("open the inbox: %w", err)
	}
	s := &Subscription{inbox: in, topic: pg.Name(topic), storeFirst: live == nil, lifetime: ctx, stopping: ctx.Done(), due: pause.NewSignal()}
	if live == nil {
		return func(out chan<- *message.Message) {
			in.join(s)
			defer in.leave(s)
			s.feed(ctx, out)
		}, nil
	}
	s.init(name)
	messages, err := live.Subscribe(context.WithValue(ctx, flow.LinkKey{}, s), topic)
	s.attachable.Store(false)
	if err != nil {
		return nil, err
	}
	return func(out chan<- *message.Message) {
		s.out = out
		_ = s.registerIfIdle(ctx) // the inbox tries again, and logs why
		in.join(s)
		if _, callsRead := s.log.(flow.Rewinder); callsRead {
			s.forward(messages, out)
			s.endReading()
		} else {
			s.serve(ctx, &term{}, func(context.Context) { s.forward(messages, out) })
		}
		in.leave(s)
		s.reportStop()
	}, nil
}

// forward gives each live message its delivery.
func (s *Subscription) forward(messages <-chan *message.Message, out chan<- *message.Message) {
	for msg := range messages {
		if s.paused.Load() {
			msg.Nack()
			s.awaitResume()
			continue
		}
		content := store.Content{UUID: msg.UUID, Metadata: maps.Clone(msg.Metadata), Payload: msg.Payload}
		d := &Delivery{Context: msg.Context(), sub: s, original: msg, content: content, done: make(chan struct{})}
		msg.SetContext(d)
		s.watchUnwrapped(d)
		select {
		case out <- msg:
		case <-s.stopping:
			msg.Nack()
		}
	}
}

// handlerOf returns the handler that the subscription feeds, given its name in the router.
func (s *Subscription) handlerOf(e *Engine, name string, d *Delivery) (*handler, error) {
	h := s.handler.Load()
	if h == nil && s.storeFirst {
		s.handler.CompareAndSwap(nil, e.handlerFor(handlerKey{name: name, topic: s.topic}))
		h = s.handler.Load()
	}
	if h == nil {
		started := time.Now()
		err := s.bind(e, name)
		d.waitedForRecord = time.Since(started)
		h = s.handler.Load()
		if err != nil || h == nil {
			return nil, errNotReady
		}
	}
	switch {
	case h.name == name && h.engine == e:
		return h, nil
	case s.storeFirst:
		return e.handlerFor(handlerKey{name: name, topic: s.topic}), nil
	}
	return nil, fmt.Errorf("middleware: one subscription feeds both %q and %q; give each handler once.Subscriber(sub)", h.name, name)
}

// queue returns the queue that the subscription reads, and whether its handler is known.
func (s *Subscription) queue() (q store.Queue, known bool) {
	if s.storeFirst {
		return s.inbox.consumer.StoreFirst(s.topic), true
	}
	if h := s.handler.Load(); h != nil {
		return h.queue, true
	}
	return store.Queue{Consumer: s.inbox.consumer, Topic: s.topic}, false
}

func (s *Subscription) mayOwn(due store.Due) bool {
	if due.Topic != s.topic || s.paused.Load() {
		return false
	}
	q, known := s.queue()
	return known && due.Handler == q.Handler || !known && !store.IsStoreFirst(due.Handler)
}
