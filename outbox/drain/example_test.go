package drain_test

import (
	"context"
	"fmt"
	"time"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox/drain"
)

func Example() {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	pool, drop := testenv.ExampleDB()
	defer drop()
	leaveUnforwarded(ctx, pool)
	go func() {
		defer stop()
		printFirstPending(ctx, pool)
	}()

	old, err := drain.New(pool, drain.Config{
		ForwarderTopic: "forwarder_topic",
		Subscriber:     wmsql.SubscriberConfig{ConsumerGroup: "forwarder"},
		Key: func(topic string, msg *message.Message) (string, error) {
			return msg.Metadata.Get("order_id"), nil
		},
	})
	if err == nil {
		err = old.Run(ctx)
	}
	check(err)
	// Output: event-1 is in the outbox, for orders with the key order-1
}

// leaveUnforwarded is the service as it was: its forwarder stopped before the last message.
func leaveUnforwarded(ctx context.Context, pool *pgxpool.Pool) {
	db, schema := wmsql.BeginnerFromPgx(pool), wmsql.DefaultPostgreSQLSchema{}
	sub, err := wmsql.NewSubscriber(db, wmsql.SubscriberConfig{
		ConsumerGroup: "forwarder", SchemaAdapter: schema, OffsetsAdapter: wmsql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true,
	}, nil)
	check(err)
	_, err = sub.Subscribe(ctx, "forwarder_topic")
	check(err)
	check(sub.Close())

	table, err := wmsql.NewPublisher(db, wmsql.PublisherConfig{SchemaAdapter: schema}, nil)
	check(err)
	msg := message.NewMessage("event-1", []byte("placed"))
	msg.Metadata.Set("order_id", "order-1")
	check(forwarder.NewPublisher(table, forwarder.PublisherConfig{}).Publish("orders", msg))
}

func printFirstPending(ctx context.Context, pool *pgxpool.Pool) {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		var id, topic, key string
		if pool.QueryRow(ctx, `SELECT id, topic, key FROM millrace.outbox_pending`).Scan(&id, &topic, &key) == nil {
			fmt.Println(id, "is in the outbox, for", topic, "with the key", key)
			return
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
