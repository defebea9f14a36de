package middleware_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

const stockTable = `CREATE TABLE stock (sku text PRIMARY KEY, reserved int); INSERT INTO stock VALUES ('lamp', 0)`

func Example() {
	pool, drop := testenv.ExampleDB(stockTable)
	defer drop()
	router, sub := newRouter()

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
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", []byte("lamp")))
	show(pool, "SELECT reserved || ' reserved' FROM stock")
	show(pool, "SELECT 'an event for ' || topic FROM millrace.outbox")
	// Output:
	// 1 reserved
	// an event for reserved
}

func ExampleShared() {
	pool, router, sub, once, drop := newConsumer(stockTable)
	defer drop()
	reserve := func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		_, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload))
		return err
	}

	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(reserve, middleware.Shared()))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", []byte("lamp")))
	show(pool, "SELECT reserved || ' reserved' FROM stock")
	// Output: 1 reserved
}

func ExampleConsumer_HandleLazy() {
	pool, drop := testenv.ExampleDB(stockTable)
	defer drop()
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	router, sub := newRouter()
	once, err := middleware.NewSQL(db, middleware.Config{Consumer: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	askSupplier := func(context.Context, string) (int, error) { return 3, nil }

	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.HandleLazy(
		func(ctx context.Context, begin func() (*sql.Tx, error), msg *message.Message) error {
			count, err := askSupplier(ctx, millrace.IdempotencyKey(ctx))
			if err != nil {
				return err
			}
			tx, err := begin()
			if err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, "UPDATE stock SET reserved = reserved + $1", count)
			return err
		}))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", nil))
	show(pool, "SELECT reserved || ' reserved' FROM stock")
	// Output: 3 reserved
}

func ExampleHandler() {
	pool, router, sub, once, drop := newConsumer(stockTable)
	defer drop()

	router.AddMiddleware(once.Middleware)
	router.AddHandler("reserve", "orders", once.Subscriber(sub), "reserved", nil, middleware.Handler(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) ([]*message.Message, error) {
			_, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload))
			reserved := message.NewMessage(outbox.NewID(), msg.Payload)
			reserved.Metadata.Set(millrace.MetaKey, millrace.Key(msg))
			return []*message.Message{reserved}, err
		}))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", []byte("lamp")))
	show(pool, "SELECT 'an event for ' || topic FROM millrace.outbox")
	// Output: an event for reserved
}

func ExampleInTx() {
	pool, router, sub, once, drop := newConsumer(stockTable)
	defer drop()
	type OrderPlaced struct{ SKU string }
	marshaler := cqrs.JSONMarshaler{}
	processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
		Marshaler:              marshaler,
		GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return "orders", nil },
		SubscriberConstructor: func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return once.Subscriber(sub), nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// The processor's SubscriberConstructor returns once.Subscriber(sub).
	router.AddMiddleware(once.Middleware)
	err = processor.AddHandlers(cqrs.NewEventHandler("reserve", middleware.InTx(
		func(ctx context.Context, tx pgx.Tx, e *OrderPlaced) error {
			_, err := tx.Exec(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", e.SKU)
			return err
		})))
	if err != nil {
		log.Fatal(err)
	}
	defer start(router)()

	placed, err := marshaler.Marshal(OrderPlaced{SKU: "lamp"})
	if err != nil {
		log.Fatal(err)
	}
	publishTwice(sub, "orders", placed)
	show(pool, "SELECT reserved || ' reserved' FROM stock")
	// Output: 1 reserved
}

func ExampleNewSQL() {
	pool, drop := testenv.ExampleDB(stockTable)
	defer drop()
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	router, sub := newRouter()

	once, err := middleware.NewSQL(db, middleware.Config{Consumer: "inventory"})
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(
		func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
			_, err := tx.ExecContext(ctx, "UPDATE stock SET reserved = reserved + 1 WHERE sku = $1", string(msg.Payload))
			return err
		}))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", []byte("lamp")))
	show(pool, "SELECT reserved || ' reserved' FROM stock")
	// Output: 1 reserved
}

func ExampleConsumer_HandleBatch() {
	pool, router, sub, once, drop := newConsumer(`CREATE TABLE views (page text)`)
	defer drop()

	router.AddConsumerHandler("count", "views", once.Subscriber(sub), once.HandleBatch(middleware.BatchConfig{},
		func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
			pages := make([]string, len(msgs))
			for i, msg := range msgs {
				pages[i] = string(msg.Payload)
			}
			_, err := tx.Exec(ctx, "INSERT INTO views (page) SELECT unnest($1::text[])", pages)
			return err
		}))
	defer start(router)()

	publishTwice(sub, "views", message.NewMessage("view-1", []byte("/home")))
	publishTwice(sub, "views", message.NewMessage("view-2", []byte("/cart")))
	show(pool, "SELECT page FROM views ORDER BY page")
	// Output:
	// /cart
	// /home
}

var errRateLimited = errors.New("rate limited")

// busyGateway refuses every charge.
type busyGateway struct{}

func (busyGateway) Charge(_ context.Context, _ string, _ int) error { return errRateLimited }

func ExampleConsumer_Handle_outsideCall() {
	pool, router, sub, once, drop := newConsumer()
	defer drop()
	var gateway busyGateway

	charge := func(ctx context.Context, _ pgx.Tx, msg *message.Message) error {
		var order struct{ Cents int }
		if err := json.Unmarshal(msg.Payload, &order); err != nil {
			return inbox.Permanent(err)
		}
		err := gateway.Charge(ctx, millrace.IdempotencyKey(ctx), order.Cents)
		if errors.Is(err, errRateLimited) {
			return inbox.Snooze(time.Minute, err)
		}
		return err
	}
	router.AddConsumerHandler("charge", "orders", once.Subscriber(sub), once.Handle(charge))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("order-1", []byte(`{"Cents": 950}`)))
	publishTwice(sub, "orders", message.NewMessage("order-2", []byte(`not JSON`)))
	show(pool, `SELECT event_id || coalesce(' runs again in ' || due_at - failed_at, ' is a dead letter') FROM millrace.inbox ORDER BY seq`)
	// Output:
	// order-1 runs again in 00:01:00
	// order-2 is a dead letter
}

func ExampleConfig_id() {
	pool, drop := testenv.ExampleDB()
	defer drop()
	router, sub := newRouter()

	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory", ID: dedup.FromJSON("meta", "id")})
	if err != nil {
		log.Fatal(err)
	}
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(sub), once.Handle(
		func(_ context.Context, _ pgx.Tx, msg *message.Message) error {
			fmt.Println("handling", string(msg.Payload))
			return nil
		}))
	defer start(router)()

	publishTwice(sub, "orders", message.NewMessage("", []byte(`{"meta": {"id": 42}}`)))
	// Output: handling {"meta": {"id": 42}}
}

// newRouter returns a router, and a broker whose Publish waits for the ack.
func newRouter() (*message.Router, *gochannel.GoChannel) {
	return message.NewDefaultRouter(nil), gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
}

// newConsumer does the set-up that the package's example shows in full.
func newConsumer(tables ...string) (_ *pgxpool.Pool, _ *message.Router, _ *gochannel.GoChannel, _ *middleware.Once, drop func()) {
	pool, drop := testenv.ExampleDB(tables...)
	once, err := middleware.New(pool, middleware.Config{Consumer: "inventory", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	router, sub := newRouter()
	return pool, router, sub, once, drop
}

func start(router *message.Router) (stop func()) {
	go func() {
		if err := router.Run(context.Background()); err != nil {
			log.Fatal(err)
		}
	}()
	<-router.Running()
	return func() { _ = router.Close() }
}

// publishTwice does what any broker may.
func publishTwice(broker message.Publisher, topic string, msg *message.Message) {
	if err := broker.Publish(topic, msg, msg); err != nil {
		log.Fatal(err)
	}
}

func show(pool *pgxpool.Pool, query string) {
	var line string
	rows, _ := pool.Query(context.Background(), query)
	if _, err := pgx.ForEachRow(rows, []any{&line}, func() error { fmt.Println(line); return nil }); err != nil {
		log.Fatal(err)
	}
}
