package main

import (
	"context"

	"github.com/IBM/sarama"
	stockkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	createStockClaims = `CREATE TABLE claims (
		consumer text, event_id text, processed_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (consumer, event_id))`

	stockClaim = `INSERT INTO claims (consumer, event_id) VALUES ($1, $2) ON CONFLICT DO NOTHING`
)

var stockConsumer = consumer{
	settings: "Stock consumer: Watermill's router and watermill-kafka, with BEGIN, a claim by INSERT ON CONFLICT, the UPDATE and COMMIT on pgx.",
	route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
		return routeStock(ctx, t, router, a, stockHandler(pool, a))
	},
}

func stockHandler(pool *pgxpool.Pool, a *accounts) message.NoPublishHandlerFunc {
	return func(msg *message.Message) error {
		ctx := msg.Context()
		tx, err := pool.Begin(ctx)
		if err != nil {
			return err
		}
		defer tx.Rollback(ctx)
		return claimAndHandle(ctx, tx, a, msg)
	}
}

func claimAndHandle(ctx context.Context, tx pgx.Tx, a *accounts, msg *message.Message) error {
	claimed, err := tx.Exec(ctx, stockClaim, consumerName, msg.UUID)
	if err != nil || claimed.RowsAffected() == 0 {
		return err
	}
	if err := a.handle(ctx, tx, msg); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

var stockConsumerOnStd = consumer{
	settings: "Stock consumer on database/sql: the stock consumer's statements, on pgx's driver.",
	route: func(ctx context.Context, t *trial, pool *pgxpool.Pool, router *message.Router, a *accounts) error {
		db := t.stdDB(pool)
		return routeStock(ctx, t, router, a, func(msg *message.Message) error {
			ctx := msg.Context()
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			result, err := tx.ExecContext(ctx, stockClaim, consumerName, msg.UUID)
			if err != nil {
				return err
			}
			if claimed, err := result.RowsAffected(); err != nil || claimed == 0 {
				return err
			}
			if err := a.handleStd(ctx, tx, msg); err != nil {
				return err
			}
			return tx.Commit()
		})
	},
}

func routeStock(ctx context.Context, t *trial, router *message.Router, a *accounts, handler message.NoPublishHandlerFunc) error {
	if err := t.exec(ctx, createStockClaims); err != nil {
		return err
	}
	for i, topic := range a.topicNames {
		settings := stockkafka.DefaultSaramaSubscriberConfig()
		settings.Version = sarama.DefaultVersion // Kafka 4 refuses watermill-kafka's default
		settings.Consumer.Offsets.Initial = sarama.OffsetOldest
		sub, err := stockkafka.NewSubscriber(stockkafka.SubscriberConfig{
			Brokers: t.brokers, ConsumerGroup: topic, Unmarshaler: stockkafka.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
		}, nil)
		if err != nil {
			return err
		}
		t.cleanup(sub.Close)
		router.AddConsumerHandler(handlerName(i), topic, sub, handler)
	}
	return nil
}
