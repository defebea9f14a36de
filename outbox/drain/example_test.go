package drain_test

import (
	"context"
	"log"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/outbox/drain"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://app@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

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
	if err != nil {
		log.Print(err)
	}
}
