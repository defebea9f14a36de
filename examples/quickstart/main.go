// Quickstart places one order and follows it through the outbox, the relay and
// Kafka to a handler, which ships it once.
//
//	go run ./cmd/millrace dev | tee dev.env    # or your own PostgreSQL and Kafka
//	. ./dev.env && go run ./examples/quickstart
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func main() {
	databaseURL, brokers := os.Getenv("DATABASE_URL"), os.Getenv("KAFKA_BROKERS")
	if databaseURL == "" || brokers == "" {
		log.Fatal("Set DATABASE_URL and KAFKA_BROKERS. `go run github.com/millrace-go/millrace/cmd/millrace dev` starts both servers and prints them.")
	}
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	pool := must(pgxpool.New(ctx, databaseURL))
	defer pool.Close()
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	must(pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS quickstart_orders (id text PRIMARY KEY, shipments int NOT NULL DEFAULT 0)`))

	// The order and its event commit together, or neither does.
	id := outbox.NewID()
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO quickstart_orders (id) VALUES ($1)`, id); err != nil {
			return err
		}
		return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: "quickstart.orders", Key: id, Payload: []byte("tea")})
	}))
	fmt.Println("placed order", id)

	// The relay sends committed events to Kafka.
	pub := must(kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{brokers}}))
	defer pub.Close()
	relay := must(outbox.NewRelay(pool, pub, outbox.RelayConfig{}))

	// What the handler does in tx happens once, however often the event arrives.
	sub := must(kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: []string{brokers}, Group: "quickstart.shipping"}))
	once := must(middleware.New(pool, middleware.Config{Consumer: "quickstart.shipping"}))
	router := message.NewDefaultRouter(nil)
	router.AddConsumerHandler("ship", "quickstart.orders", once.Subscriber(sub), once.Handle(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			_, err := tx.Exec(ctx, `UPDATE quickstart_orders SET shipments = shipments + 1 WHERE id = $1`, millrace.Key(msg))
			if err == nil && millrace.Key(msg) == id {
				stop() // a service would run on; shutdown lets this transaction commit
			}
			return err
		}))

	parts, running := errgroup.WithContext(ctx)
	parts.Go(func() error { return relay.Run(running) })
	parts.Go(func() error { return router.Run(running) })
	check(parts.Wait())

	var shipments int
	check(pool.QueryRow(context.Background(), `SELECT shipments FROM quickstart_orders WHERE id = $1`, id).Scan(&shipments))
	if shipments == 0 {
		check(errors.New("the order was not shipped within a minute; is Kafka up, and does it have or create the topic quickstart.orders?"))
	}
	fmt.Println("shipped order", id, "- shipments:", shipments)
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
