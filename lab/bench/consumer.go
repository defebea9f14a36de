package main

import (
	"context"
	"database/sql"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/middleware"
)

const consumerName = "inventory"

// consumer is a way to give each event one effect: ours or a baseline.
type consumer struct {
	settings string
	// route adds a handler for each of the workload's topics, or starts a loop that needs no router.
	route func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error
}

// start runs the consumer until the trial ends.
func (c consumer) start(ctx context.Context, t *trial, pool *pgxpool.Pool, a *accounts) error {
	if err := t.warm(ctx, pool); err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, t.watermillLog())
	if err != nil {
		return err
	}
	if err := c.route(ctx, t, pool, router, a); err != nil {
		return err
	}
	if len(router.Handlers()) > 0 {
		t.background(ctx, router.Run)
	}
	return nil
}

// handlerName is the same in every trial, as claims that outlive one need.
func handlerName(topic int) string { return "credit-" + strconv.Itoa(topic) }

var (
	ourConsumer = millraceConsumer("Consumer: Watermill's router, kafka.Subscriber and middleware on their defaults, inbox on.",
		middleware.Config{}, 0, oneAtATime)

	ourConsumerWithoutInbox = millraceConsumer("Without the inbox: the same, with DisableInbox.",
		middleware.Config{DisableInbox: true}, 0, oneAtATime)

	ourConsumerOnSarama = consumer{
		settings: "Consumer through watermill-kafka: wmkafka's subscriber and middleware on their defaults.",
		route: func(_ context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
			once, err := middleware.New(pool, middleware.Config{Consumer: consumerName, Schema: t.name, Logger: t.log})
			if err != nil {
				return err
			}
			topic := a.topicNames[0]
			sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: t.brokers, Group: topic, Logger: t.log})
			if err != nil {
				return err
			}
			router.AddConsumerHandler(handlerName(0), topic, once.Subscriber(sub), once.Handle(a.handle))
			return nil
		},
	}

	ourConsumerOnStd = consumer{
		settings: "Consumer on database/sql: middleware.NewSQL, on pgx's driver.",
		route: func(_ context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
			once, err := middleware.NewSQL(t.stdDB(pool), middleware.Config{Consumer: consumerName, Schema: t.name, Logger: t.log})
			if err != nil {
				return err
			}
			return routeOurs(t, router, a, once, 0, once.Handle(a.handleStd))
		},
	}
)

func oneAtATime(once *middleware.Once, a *accounts) message.NoPublishHandlerFunc {
	return once.Handle(a.handle)
}

var (
	sharedConsumer = millraceConsumer("Shared transactions: the same handler, with middleware.Shared.",
		middleware.Config{}, 0, sharing)

	batchConsumer = millraceConsumer("Batch handler: HandleBatch on BatchConfig's defaults, with one UPDATE for a batch.",
		middleware.Config{}, 0, inBatches)
)

func sharing(once *middleware.Once, a *accounts) message.NoPublishHandlerFunc {
	return once.Handle(a.handle, middleware.Shared())
}

func inBatches(once *middleware.Once, a *accounts) message.NoPublishHandlerFunc {
	return once.HandleBatch(middleware.BatchConfig{}, a.handleAll)
}

func millraceConsumer(settings string, cfg middleware.Config, concurrency int,
	handler func(*middleware.Once, *accounts) message.NoPublishHandlerFunc,
) consumer {
	return consumer{settings: settings, route: func(_ context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
		cfg.Consumer, cfg.Schema, cfg.Logger = consumerName, t.name, t.log
		once, err := middleware.New(pool, cfg)
		if err != nil {
			return err
		}
		return routeOurs(t, router, a, once, concurrency, handler(once, a))
	}}
}

// routeOurs gives each topic its own group, as the stock consumer needs in order
// not to rebalance while it is timed.
func routeOurs[T any](t *trial, router *message.Router, a *accounts, once *middleware.Consumer[T], concurrency int,
	handler message.NoPublishHandlerFunc,
) error {
	for i, topic := range a.topicNames {
		sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: t.brokers, Group: topic, Concurrency: concurrency, Logger: t.log})
		if err != nil {
			return err
		}
		router.AddConsumerHandler(handlerName(i), topic, once.Subscriber(sub), handler)
	}
	return nil
}

func (a *accounts) handleStd(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
	return a.apply(msg, func(sql string, args ...any) error {
		_, err := tx.ExecContext(ctx, sql, args...)
		return err
	})
}
