package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/kafka"
)

// These have as many messages in flight as Millrace, where the stock consumer has
// one for each partition.
var (
	handWrittenConsumer = onOurSubscriber(
		"Hand-written claim: the stock consumer's transaction, on kafka.Subscriber with its defaults and on the same pool.", stockHandler)

	pipelinedConsumer = onOurSubscriber(
		"Pipelined claim: the hand-written one on a bare connection, with BEGIN and the claim in one round trip.", pipelinedHandler)
)

func onOurSubscriber(settings string, handler func(*pgxpool.Pool, *accounts) message.NoPublishHandlerFunc) consumer {
	return consumer{settings: settings, route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
		for i, topic := range a.topicNames {
			sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: t.brokers, Group: topic, Logger: t.log})
			if err != nil {
				return err
			}
			t.cleanup(sub.Close)
			router.AddConsumerHandler(handlerName(i), topic, sub, handler(pool, a))
		}
		return t.exec(ctx, createStockClaims)
	}}
}

func pipelinedHandler(pool *pgxpool.Pool, a *accounts) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		ctx := msg.Context()
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release() // this closes a connection that is left in a transaction

		var claimed bool
		var begin pgx.Batch
		begin.Queue(`BEGIN`)
		begin.Queue(stockClaim, consumerName, msg.UUID).Exec(func(tag pgconn.CommandTag) error {
			claimed = tag.RowsAffected() == 1
			return nil
		})
		if err := conn.SendBatch(ctx, &begin).Close(); err != nil {
			return err
		}
		if claimed {
			err := a.apply(msg, func(sql string, args ...any) error {
				_, err := conn.Exec(ctx, sql, args...)
				return err
			})
			if err != nil {
				return err
			}
		}
		_, err = conn.Exec(ctx, `COMMIT`)
		return err
	}
}
