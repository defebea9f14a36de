package millrace_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// An event goes from the transaction that adds it, through the relay, to a handler.
// A channel stands in for the broker; examples/quickstart has the same on Kafka.
func Example() {
	pool, drop := testenv.ExampleDB(`CREATE TABLE shipments (order_id text)`)
	defer drop()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	broker := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: "orders", Key: "order-1", Payload: []byte("tea")})
	})
	if err != nil {
		log.Fatal(err)
	}
	relay, err := outbox.NewRelay(pool, broker, outbox.RelayConfig{})
	if err != nil {
		log.Fatal(err)
	}

	once, err := middleware.New(pool, middleware.Config{Consumer: "shipping"})
	if err != nil {
		log.Fatal(err)
	}
	router := message.NewDefaultRouter(watermill.NewSlogLogger(nil))
	router.AddConsumerHandler("ship", "orders", once.Subscriber(broker), once.Handle(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			defer stop() // a service would run on
			_, err := tx.Exec(ctx, `INSERT INTO shipments VALUES ($1)`, millrace.Key(msg))
			fmt.Printf("shipping %s for %s\n", msg.Payload, millrace.Key(msg))
			return err
		}))

	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return relay.Run(ctx) })
	parts.Go(func() error { return router.Run(ctx) })
	if err := parts.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output: shipping tea for order-1
}

func ExampleMigrate() {
	pool, drop := testenv.ExampleDB()
	defer drop()
	ctx, cfg := context.Background(), millrace.MigrateConfig{Schema: "billing"}

	for range 2 { // every instance may call it, each time it starts
		pending, err := millrace.PendingMigrations(ctx, pool, cfg)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("up to date:", len(pending) == 0)
		if err := millrace.Migrate(ctx, pool, cfg); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// up to date: false
	// up to date: true
}

func ExampleMigrationFile() {
	script, err := millrace.MigrationFile(millrace.MigrateConfig{Schema: "billing"}, millrace.ToolPsql, 0)
	if err != nil {
		log.Fatal(err)
	}
	// Save it among your own migrations.
	fmt.Println(strings.Contains(script, `CREATE TABLE "billing".outbox`))
	// Output: true
}

func ExampleIdempotencyKey() {
	pool, drop := testenv.ExampleDB()
	defer drop()
	once, err := middleware.New(pool, middleware.Config{Consumer: "payments", DisableInbox: true})
	if err != nil {
		log.Fatal(err)
	}

	// The provider charges once for each key, and its first answer is lost.
	calls, charges := 0, map[string]bool{}
	charge := once.Handle(func(ctx context.Context, _ pgx.Tx, _ *message.Message) error {
		charges[millrace.IdempotencyKey(ctx)] = true
		if calls++; calls == 1 {
			return context.DeadlineExceeded
		}
		return nil
	})

	for range 3 { // a failure, its retry, and a repeat
		_ = charge(message.NewMessage("event-1", nil))
	}
	fmt.Println(calls, "calls,", len(charges), "charge")
	// Output: 2 calls, 1 charge
}

func ExampleKey() {
	msg := message.NewMessage("event-1", nil)
	msg.Metadata.Set(millrace.MetaKey, "order-1")
	msg.Metadata.Set(millrace.MetaTime, "2026-03-01T09:30:00Z")
	fmt.Println(millrace.Key(msg), millrace.Time(msg))
	// Output: order-1 2026-03-01 09:30:00 +0000 UTC
}
