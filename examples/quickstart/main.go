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

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

const orders = "quickstart.orders"

func main() {
	ctx := context.Background()
	svc, err := service.New(ctx, service.Config{Name: "quickstart", Topics: []kafka.Topic{{Name: orders}}})
	if err != nil {
		log.Fatal(err)
	}
	svc.Handle("ship", orders, ship)
	svc.Go(func(ctx context.Context) error { return svc.InTx(ctx, place) })
	if err := svc.Run(ctx); err != nil {
		log.Fatal(err)
	}
}

const table = `CREATE TABLE IF NOT EXISTS quickstart_orders (id text PRIMARY KEY, shipments int DEFAULT 0)`

// The order and its event commit together, or neither does.
func place(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, table); err != nil {
		return err
	}
	id := outbox.NewID()
	fmt.Println("placing order", id)
	if _, err := tx.Exec(ctx, `INSERT INTO quickstart_orders (id) VALUES ($1)`, id); err != nil {
		return err
	}
	return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: orders, Key: id, Payload: []byte("tea")})
}

// What a handler does in tx happens once, however often the event arrives.
func ship(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	fmt.Println("shipping order", millrace.Key(msg))
	_, err := tx.Exec(ctx, `UPDATE quickstart_orders SET shipments = shipments + 1 WHERE id = $1`, millrace.Key(msg))
	return err
}
