package service_test

import (
	"context"
	"database/sql"
	"log"
	"net/http"

	"github.com/ThreeDotsLabs/watermill/message"
	wmiddleware "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

func reserve(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	if _, err := tx.Exec(ctx, `UPDATE stock SET free = free - 1 WHERE product = $1`, string(msg.Payload)); err != nil {
		return err
	}
	return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: "stock", Key: millrace.Key(msg), Payload: msg.Payload})
}

func count(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	_, err := tx.Exec(ctx, `UPDATE stock SET orders = orders + 1 WHERE product = $1`, string(msg.Payload))
	return err
}

func restock(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
	_, err := tx.Exec(r.Context(), `UPDATE stock SET free = free + 10 WHERE product = $1`, r.PathValue("product"))
	return err
}

// account stands for the caller that your authentication has found.
func account(*http.Request) string { return "warehouse" }

func Example() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "inventory", Topics: []kafka.Topic{{Name: "stock"}}})
	if err != nil {
		log.Fatal(err)
	}
	svc.Handle("reserve", "orders", reserve)
	svc.Handle("count", "orders", count, middleware.Shared())
	svc.Route("POST /stock/{product}", svc.Idempotent(httpkey.Config{Caller: account}, restock))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleOf_Router() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	router, once := svc.Router(), svc.Consumer()
	router.AddMiddleware(wmiddleware.CorrelationID)
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(svc.Subscriber("reserve")), once.Handle(reserve))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleConfig_subscriber() {
	ctx := context.Background()
	cfg := service.Config{Name: "inventory"}
	cfg.Subscriber = func(handler, topic string, sub kafka.SubscriberConfig) (message.Subscriber, error) {
		if handler == "reserve" {
			sub.Group = "inventory" // the group that it had before
		}
		return kafka.NewSubscriber(sub)
	}
	svc, err := service.New(ctx, cfg)
	if err != nil {
		log.Fatal(err)
	}
	svc.Handle("reserve", "orders", reserve)
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleNewSQL() {
	ctx := context.Background()
	db, err := sql.Open("pgx", "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	svc, err := service.NewSQL(ctx, db, service.Config{Name: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	svc.Handle("count", "orders", func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
		_, err := tx.ExecContext(ctx, `UPDATE stock SET orders = orders + 1 WHERE product = $1`, string(msg.Payload))
		return err
	})
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleOf_HandleTyped() {
	type Placed struct{ Cents int }
	placed := typed.Define[Placed]("order.placed", 1)
	charge := func(ctx context.Context, tx pgx.Tx, event Placed) error {
		_, err := tx.Exec(ctx, `INSERT INTO charges (cents) VALUES ($1)`, event.Cents)
		return err
	}

	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "billing"})
	if err != nil {
		log.Fatal(err)
	}
	svc.HandleTyped("charge", "orders", typed.Config{Ignore: []string{"order.viewed"}}, typed.On(placed, charge))
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

func ExampleOf_HandleBatch() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "analytics"})
	if err != nil {
		log.Fatal(err)
	}
	svc.HandleBatch("count", "views", middleware.BatchConfig{}, func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
		pages := make([]string, len(msgs))
		for i, msg := range msgs {
			pages[i] = string(msg.Payload)
		}
		_, err := tx.Exec(ctx, "INSERT INTO views (page) SELECT unnest($1::text[])", pages)
		return err
	})
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
