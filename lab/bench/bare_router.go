package main

import (
	"context"
	"encoding/binary"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

// behindRouter is the bare work with Watermill's router in front of it. It bounds any
// consumer whose messages pass a router's middleware, however good its subscriber is.
func (b bare) behindRouter(name string, shape shape) *side {
	c := consumer{
		settings: "Behind the router: the same, with each message sent through Watermill's router from memory.",
		route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
			handler := func(msg *message.Message) error {
				return b.transact(msg.Context(), pool, a, []int32{int32(numberOf(msg.Payload))})
			}
			if b.size > 1 {
				handler = b.gathering(ctx, t, pool, a)
			}
			window := min(max(2*b.workers*b.size, 256), a.keys)
			router.AddConsumerHandler(handlerName(0), a.topicNames[0], memorySubscriber{a.workload, window}, handler)
			return nil
		},
	}
	return &side{name: name, bound: true, settings: []string{consumeSettings, b.settings, c.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, shape)
		if err != nil {
			return nil, err
		}
		return c.time(ctx, t, w)
	}}
}

// gathering starts the workers, and returns a handler that waits for its message's transaction.
func (b bare) gathering(ctx context.Context, t *trial, pool *pgxpool.Pool, a *accounts) message.NoPublishHandlerFunc {
	type group struct {
		numbers   []int32
		committed chan struct{}
	}
	// A group is passed round for messages to join, until it is full or the rest are sent.
	open, full := make(chan *group, 1), make(chan *group, a.events)
	open <- &group{committed: make(chan struct{})}
	size, left := min(b.size, a.keys), a.events
	for range b.workers {
		t.background(ctx, func(ctx context.Context) error {
			for {
				select {
				case g := <-full:
					err := b.transact(ctx, pool, a, g.numbers)
					close(g.committed)
					if err != nil {
						return err
					}
				case <-ctx.Done():
					return nil
				}
			}
		})
	}
	return func(msg *message.Message) error {
		g := <-open
		g.numbers = append(g.numbers, int32(numberOf(msg.Payload)))
		left--
		next := g
		if len(g.numbers) == size || left == 0 {
			full <- g
			next = &group{committed: make(chan struct{})}
		}
		open <- next
		<-g.committed
		return nil
	}
}

// memorySubscriber does the least that a subscriber can: it has no broker, headers or redelivery.
type memorySubscriber struct {
	*workload
	// window is how many messages are out. Up to the number of keys, no two have the same key.
	window int
}

func (s memorySubscriber) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		sent := make([]*message.Message, s.window)
		for number := range s.events {
			if earlier := sent[number%s.window]; earlier != nil {
				select {
				case <-earlier.Acked():
				case <-ctx.Done():
					return
				}
			}
			msg := message.NewMessageWithContext(ctx, "", binary.BigEndian.AppendUint64(nil, uint64(number)))
			sent[number%s.window] = msg
			out <- msg
		}
		<-ctx.Done()
	}()
	return out, nil
}

func (memorySubscriber) Close() error { return nil }
