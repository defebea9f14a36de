package admin_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/devstack"
)

func Example() {
	ctx := context.Background()
	pool, stop := databaseWithOneEvent(ctx)
	defer stop()

	a, err := admin.New(pool, admin.Config{})
	if err != nil {
		log.Fatal(err)
	}
	status, err := a.Status(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("pending:", status.Outbox.Pending)
	for _, finding := range status.Trouble() {
		fmt.Println(finding.Level, "-", finding.Summary)
	}

	trail, err := a.Find(ctx, admin.Query{Text: "order-1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("order-1 is", trail.Events[0].State)
	// Output:
	// pending: 1
	// problem - No relay is running
	// order-1 is pending
}

func databaseWithOneEvent(ctx context.Context) (_ *pgxpool.Pool, stop func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	server, err := devstack.StartPostgres(ctx, devstack.PostgresConfig{})
	check(err)
	pool, err := pgxpool.New(ctx, server.URL)
	check(err)
	check(millrace.Migrate(ctx, pool, millrace.MigrateConfig{}))
	_, err = pool.Exec(ctx, `SELECT millrace.enqueue(topic => 'orders', key => 'order-1', payload => 'placed')`)
	check(err)
	return pool, func() {
		pool.Close()
		server.Close()
	}
}
