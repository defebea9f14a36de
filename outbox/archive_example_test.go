package outbox_test

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/outbox"
)

func ExampleArchiveTo() {
	var pool *pgxpool.Pool
	var publisher message.Publisher

	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{
		Archive: outbox.ArchiveTo("/var/lib/millrace/orders"),
	})
	check(err)
	check(relay.Run(context.Background()))
}

func ExampleReadArchive() {
	ctx := context.Background()
	var store *outbox.Store

	events, err := outbox.ReadArchive("/var/lib/millrace/orders")
	check(err)
	queued, err := store.ResendArchived(ctx, events, outbox.Resend{Topic: "orders", Key: "order-1"})
	check(err)
	fmt.Println(queued)
}
