package outbox_test

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/outbox"
)

func ExampleWALConfig() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	server, err := devstack.StartPostgres(ctx, devstack.PostgresConfig{}) // has wal_level = logical
	check(err)
	defer server.Close()
	pool, err := pgxpool.New(ctx, server.URL)
	check(err)
	defer pool.Close()
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	_, err = pool.Exec(ctx, orderPlaced)
	check(err)
	publisher := printer(stop)
	defer publisher.Close()

	direct, err := pgxpool.ParseConfig(server.URL) // the server's own address, and not PgBouncer's
	check(err)
	relay, err := outbox.NewRelay(pool, publisher, outbox.RelayConfig{
		Mode: outbox.ModeWAL,
		WAL:  outbox.WALConfig{Connection: direct}, // only if the pool cannot replicate
	})
	check(err)
	check(relay.Run(ctx))
	// Output: event-1 order-1 placed
}
