package outbox_test

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func ExampleWriter_Add() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB(`CREATE TABLE orders (id text)`)
	defer drop()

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
	check(err)
	printPending(pool)
	// Output: orders order-1 {"id": "order-1"} {"tenant": "acme", "_millrace_type": "order.placed"}
}

func ExampleSQL() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB()
	defer drop()
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	var events outbox.Writer
	err = events.Add(ctx, outbox.SQL(tx), outbox.Event{Topic: "orders", Key: "order-1", Payload: []byte("placed")})
	check(err)
	check(tx.Commit())
	printPending(pool)
	// Output: orders order-1 placed {}
}

func ExampleWriter_Publisher() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB()
	defer drop()

	type OrderPlaced struct{ ID string }
	var events outbox.Writer
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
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
	}))
	printPending(pool)
	// Output: orders order-1 {"ID":"order-1"} {"name": "outbox_test.OrderPlaced"}
}

func ExampleWriter_Cancel() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB()
	defer drop()

	var events outbox.Writer
	reminder := outbox.Event{ID: "remind-order-1", Topic: "reminders", Payload: []byte("{}"), Delay: 24 * time.Hour}
	placed := func(tx pgx.Tx) error {
		return events.Add(ctx, tx, reminder)
	}
	paid := func(tx pgx.Tx) error {
		cancelled, err := events.Cancel(ctx, tx, reminder.ID)
		fmt.Println("cancelled:", cancelled)
		return err
	}
	check(pgx.BeginFunc(ctx, pool, placed))
	check(pgx.BeginFunc(ctx, pool, paid))
	check(pgx.BeginFunc(ctx, pool, paid))
	// Output:
	// cancelled: true
	// cancelled: false
}

const orderPlaced = `SELECT millrace.enqueue(topic => 'orders', key => 'order-1', payload => 'placed', id => 'event-1')`

func ExampleRelay() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool, drop := testenv.ExampleDB(orderPlaced)
	defer drop()
	publisher := printer(stop) // in production, a kafka.Publisher
	defer publisher.Close()

	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{})
	check(err)
	err = relay.Run(ctx) // until ctx ends
	check(err)
	// Output: event-1 order-1 placed
}

func ExampleStore_Find() {
	pool, drop := testenv.ExampleDB(orderPlaced)
	defer drop()

	store, err := outbox.NewStore(pool, millrace.DefaultSchema)
	check(err)
	found, _, err := store.Find(context.Background(), outbox.Search{Terms: []string{"order-1"}})
	check(err)
	for _, e := range found {
		fmt.Println(e.EventID, "on", e.Topic, "is", e.State)
	}
	// Output: event-1 on orders is pending
}

// printer returns a broker that prints the first message on "orders", and then calls done.
func printer(done func()) *gochannel.GoChannel {
	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	messages, err := broker.Subscribe(context.Background(), "orders")
	check(err)
	go func() {
		if msg, ok := <-messages; ok {
			fmt.Println(msg.UUID, millrace.Key(msg), string(msg.Payload))
			msg.Ack()
			done()
		}
	}()
	return broker
}

func printPending(pool *pgxpool.Pool) {
	var pending string
	check(pool.QueryRow(context.Background(),
		`SELECT concat_ws(' ', topic, key, convert_from(payload, 'UTF8'), headers) FROM millrace.outbox_pending`).Scan(&pending))
	fmt.Println(pending)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
