package middleware_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// What a service has already.
var (
	pool      *pgxpool.Pool
	router    *message.Router
	sub       message.Subscriber
	once      *middleware.Once
	processor *cqrs.EventProcessor
	gateway   interface {
		Charge(ctx context.Context, idempotencyKey string, cents int) error
	}
	errRateLimited = errors.New("rate limited")
)

func Example() {
	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	var events outbox.Writer
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			if _, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload)); err != nil {
				return err
			}
			return events.Add(ctx, tx, outbox.Event{Topic: "reserved", Key: millrace.Key(msg), Payload: msg.Payload})
		}))
}

func ExampleHandler() {
	router.AddMiddleware(once.Middleware)
	router.AddHandler("reserve", "orders", once.Subscriber(sub), "reserved", nil, middleware.Handler(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) ([]*message.Message, error) {
			_, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload))
			reserved := message.NewMessage(outbox.NewID(), msg.Payload)
			reserved.Metadata.Set(millrace.MetaKey, millrace.Key(msg))
			return []*message.Message{reserved}, err
		}))
}

func ExampleInTx() {
	type OrderPlaced struct{ SKU string }
	// The processor's SubscriberConstructor returns once.Subscriber(sub).
	router.AddMiddleware(once.Middleware)
	err := processor.AddHandlers(cqrs.NewEventHandler("reserve", middleware.InTx(
		func(ctx context.Context, tx pgx.Tx, e *OrderPlaced) error {
			_, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", e.SKU)
			return err
		})))
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNewSQL() {
	var db *sql.DB
	once, err := middleware.NewSQL(db, middleware.Config{Consumer: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(
		func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
			_, err := tx.ExecContext(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload))
			return err
		}))
}

func ExampleConsumer_HandleBatch() {
	router.AddConsumerHandler("count", "views", once.Subscriber(sub), once.HandleBatch(middleware.BatchConfig{},
		func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
			pages := make([]string, len(msgs))
			for i, msg := range msgs {
				pages[i] = string(msg.Payload)
			}
			_, err := tx.Exec(ctx, "INSERT INTO views (page) SELECT unnest($1::text[])", pages)
			return err
		}))
}

func ExampleConsumer_Handle_outsideCall() {
	charge := func(ctx context.Context, _ pgx.Tx, msg *message.Message) error {
		var order struct{ Cents int }
		if err := json.Unmarshal(msg.Payload, &order); err != nil {
			return inbox.Permanent(err)
		}
		err := gateway.Charge(ctx, millrace.IdempotencyKey(ctx), order.Cents)
		if errors.Is(err, errRateLimited) {
			return inbox.RetryAfter(time.Minute, err)
		}
		return err
	}
	router.AddConsumerHandler("charge", "orders", once.Subscriber(sub), once.Handle(charge))
}

func ExampleConfig_id() {
	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory", ID: dedup.FromJSON("meta", "id")})
	if err != nil {
		log.Fatal(err)
	}
	_ = once
}
