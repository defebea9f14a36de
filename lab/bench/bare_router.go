package main

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

// onKafka is the bare work behind Watermill's router, with its messages read from Kafka.
// It bounds any consumer whose messages take that way.
func (b bare) onKafka() consumer {
	return consumer{
		settings: b.settings + " The messages come from franz-go through Watermill's router, and no offset is committed.",
		route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
			handler := func(msg *message.Message) error {
				return b.transact(msg.Context(), pool, a, []int32{int32(numberOf(msg.Payload))})
			}
			if b.size > 1 {
				handler = b.gathering(ctx, pool, a)
			}
			client, err := t.client()
			if err != nil {
				return err
			}
			sub := bareSubscriber{workload: a.workload, client: client, window: max(2*b.workers*b.size, 256)}
			router.AddConsumerHandler(handlerName(0), a.topicNames[0], sub, handler)
			return nil
		},
	}
}

// maxGather is how long a group waits to fill.
const maxGather = 20 * time.Millisecond

// gathering returns a handler that shares a transaction with the messages around it. The
// first message of a group runs it.
func (b bare) gathering(ctx context.Context, pool *pgxpool.Pool, a *accounts) message.NoPublishHandlerFunc {
	type group struct {
		numbers    []int32
		full, done chan struct{}
		err        error
	}
	var mu sync.Mutex
	var open *group
	workers := make(chan struct{}, b.workers)

	join := func(number int) (g *group, first bool) {
		mu.Lock()
		defer mu.Unlock()
		first = open == nil
		if first {
			open = &group{full: make(chan struct{}), done: make(chan struct{})}
		}
		g = open
		g.numbers = append(g.numbers, int32(number))
		if len(g.numbers) == b.size {
			close(g.full)
			open = nil
		}
		return g, first
	}
	run := func(g *group) {
		defer close(g.done)
		select {
		case <-g.full:
		case <-time.After(maxGather):
		}
		workers <- struct{}{}
		defer func() { <-workers }()
		mu.Lock()
		if open == g {
			open = nil
		}
		mu.Unlock()
		g.err = b.transact(ctx, pool, a, g.numbers)
	}
	return func(msg *message.Message) error {
		g, first := join(numberOf(msg.Payload))
		if first {
			run(g)
		}
		<-g.done
		return g.err
	}
}
