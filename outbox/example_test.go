package outbox_test

import (
	"context"
	"database/sql"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

var (
	ctx  = context.Background()
	pool *pgxpool.Pool
)

func ExampleWriter_Add() {
	var events outbox.Writer
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO orders (id) VALUES ($1)", "order-1"); err != nil {
			return err
		}
		return events.Add(ctx, tx, outbox.Event{
			Topic:   "orders",
			Key:     "order-1",
			Type:    "order.placed",
			Payload: []byte(`{"id": "order-1"}`),
			Headers: map[string]string{"tenant": "acme"},
		})
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleSQL() {
	var events outbox.Writer
	_ = func(tx *sql.Tx) error {
		return events.Add(ctx, outbox.SQL(tx), outbox.Event{Topic: "orders", Key: "order-1", Payload: []byte("{}")})
	}
}

func ExampleWriter_Publisher() {
	type OrderPlaced struct{ ID string }
	var events outbox.Writer
	_ = func(tx pgx.Tx) error {
		bus, err := cqrs.NewEventBusWithConfig(events.Publisher(ctx, tx), cqrs.EventBusConfig{
			GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return "orders", nil },
			OnPublish: func(p cqrs.OnEventSendParams) error {
				p.Message.Metadata.Set(millrace.MetaKey, "order-1")
				return nil
			},
			Marshaler: cqrs.JSONMarshaler{},
		})
		if err != nil {
			return err
		}
		return bus.Publish(ctx, OrderPlaced{ID: "order-1"})
	}
}

func ExampleWriter_Cancel() {
	var events outbox.Writer
	reminder := outbox.Event{ID: "remind-order-1", Topic: "reminders", Payload: []byte("{}"), Delay: 24 * time.Hour}
	placed := func(tx pgx.Tx) error {
		return events.Add(ctx, tx, reminder)
	}
	paid := func(tx pgx.Tx) error {
		_, err := events.Cancel(ctx, tx, reminder.ID)
		return err
	}
	_, _ = placed, paid
}

func ExampleNewRelay() {
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close()
	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{})
	if err != nil {
		log.Print(err)
		return
	}
	if err := relay.Run(ctx); err != nil {
		log.Print(err)
	}
}
