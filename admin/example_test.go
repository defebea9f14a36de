package admin_test

import (
	"context"
	"fmt"
	"log"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/testenv"
)

func Example() {
	ctx := context.Background()
	pool, drop := testenv.ExampleDB(oneEvent)
	defer drop()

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

func ExampleAdmin_Doctor() {
	pool, drop := testenv.ExampleDB(oneEvent)
	defer drop()

	a, err := admin.New(pool, admin.Config{})
	if err != nil {
		log.Fatal(err)
	}
	findings := a.Doctor(context.Background(), admin.DoctorConfig{})
	for _, finding := range findings {
		if finding.Level != admin.OK {
			fmt.Println(finding.Check, finding.Level)
		}
	}
	fmt.Println("healthy:", admin.Healthy(findings))
	// Output:
	// relay problem
	// wal skipped
	// topics skipped
	// healthy: false
}

const oneEvent = `SELECT millrace.enqueue(topic => 'orders', key => 'order-1', payload => 'placed')`
