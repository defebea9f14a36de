// Quickstart places one order and follows it through the outbox, the relay and
// Kafka to a handler, which ships it once. It runs until Ctrl-C.
//
//	millrace dev | tee dev.env    # or your own PostgreSQL and Kafka
//	. ./dev.env && go run ./examples/quickstart
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// The order and its event commit together, or neither does.
func place(ctx context.Context, tx pgx.Tx, id string) error {
	if _, err := tx.Exec(ctx, `INSERT INTO quickstart_orders (id) VALUES ($1)`, id); err != nil {
		return err
	}
	return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: "quickstart.orders", Key: id, Payload: []byte("tea")})
}

// What a handler does in tx happens once, however often the event arrives.
func ship(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	fmt.Println("shipping order", millrace.Key(msg))
	_, err := tx.Exec(ctx, `UPDATE quickstart_orders SET shipments = shipments + 1 WHERE id = $1`, millrace.Key(msg))
	return err
}

func main() {
	databaseURL, brokers := os.Getenv("DATABASE_URL"), []string{os.Getenv("KAFKA_BROKERS")}
	if databaseURL == "" || brokers[0] == "" {
		log.Fatal("Set DATABASE_URL and KAFKA_BROKERS. `millrace dev` starts both servers and prints them.")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	pool := must(pgxpool.New(ctx, databaseURL))
	defer pool.Close()
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	must(pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS quickstart_orders (id text PRIMARY KEY, shipments int DEFAULT 0)`))

	id := outbox.NewID()
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return place(ctx, tx, id) }))
	fmt.Println("placed order", id)

	pub := must(kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers}))
	defer pub.Close()
	sub := must(kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: "quickstart"}))
	router := message.NewDefaultRouter(watermill.NewSlogLogger(nil))

	relay := must(outbox.NewRelay(pool, pub, outbox.RelayConfig{}))
	once := must(middleware.New(pool, middleware.Config{Consumer: "quickstart"}))
	router.AddConsumerHandler("ship", "quickstart.orders", once.Subscriber(sub), once.Handle(ship))

	// Each finishes the work in hand before it returns, so the pool is closed last.
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return relay.Run(ctx) })
	parts.Go(func() error { return router.Run(ctx) })
	check(parts.Wait())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
