package outbox_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func ExampleWALConfig() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL")) // through PgBouncer
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close()

	direct, err := pgxpool.ParseConfig(os.Getenv("WAL_DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{
		Mode: outbox.ModeWAL,
		WAL:  outbox.WALConfig{Connection: direct}, // only if the pool cannot replicate
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := relay.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
