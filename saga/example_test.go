package saga_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

type Order struct {
	Item      string
	Cents     int
	PaymentID string
}

type (
	Stock   struct{ Item string }
	Payment struct{ Cents int }
	Receipt struct{ PaymentID string }
)

var (
	Reserve = saga.Command[Stock, saga.None]{Name: "reserve.v1", Topic: "inventory"}
	Release = saga.Command[Stock, saga.None]{Name: "release.v1", Topic: "inventory"}
	Charge  = saga.Command[Payment, Receipt]{Name: "charge.v1", Topic: "payments"}
	Refund  = saga.Command[Payment, saga.None]{Name: "refund.v1", Topic: "payments"}
)

var Checkout = saga.Definition[Order]{Name: "checkout", Version: 1, Steps: []saga.Step[Order]{
	{Name: "reserve", Do: saga.Send(Reserve, Order.stock), Undo: saga.Send(Release, Order.stock)},
	{
		Name: "charge", Do: saga.Call(Charge, Order.payment, (*Order).paid), Undo: saga.Send(Refund, Order.payment),
		Timeout: 30 * time.Second, UndoTimeout: 10 * time.Minute,
	},
	{Name: "confirm", Do: saga.Local(confirm)},
}}

func (o Order) stock() Stock     { return Stock{o.Item} }
func (o Order) payment() Payment { return Payment{o.Cents} }
func (o *Order) paid(r Receipt)  { o.PaymentID = r.PaymentID }

func confirm(ctx context.Context, tx pgx.Tx, o *Order) error {
	_, err := tx.Exec(ctx, `INSERT INTO confirmed VALUES ($1, $2)`, saga.ID(ctx), o.PaymentID)
	return err
}

func reserve(ctx context.Context, tx pgx.Tx, s Stock) error {
	tag, err := tx.Exec(ctx, `UPDATE stock SET free = free - 1 WHERE item = $1 AND free > 0`, s.Item)
	if err == nil && tag.RowsAffected() == 0 {
		return saga.Reject("out of stock")
	}
	return err
}

func release(ctx context.Context, tx pgx.Tx, s Stock, action saga.PastAction) error {
	if !action.Committed {
		return nil
	}
	_, err := tx.Exec(ctx, `UPDATE stock SET free = free + 1 WHERE item = $1`, s.Item)
	return err
}

func charge(ctx context.Context, _ pgx.Tx, p Payment) (Receipt, error) {
	if p.Cents > 10_000 {
		return Receipt{}, saga.Reject("card declined")
	}
	provider.Store(millrace.IdempotencyKey(ctx), p.Cents)
	return Receipt{PaymentID: millrace.IdempotencyKey(ctx)}, nil
}

func refund(_ context.Context, _ pgx.Tx, _ Payment, action saga.PastAction) error {
	provider.Delete(action.IdempotencyKey) // the provider may have it even if nothing committed
	return nil
}

// provider stands in for a payment provider.
var provider sync.Map

func Example() {
	ctx := context.Background()
	pool, router, sub, run, stop := exampleService(ctx)
	defer stop()

	orders, err := saga.NewOrchestrator(pool, saga.OrchestratorConfig{Consumer: "orders", ReplyTopic: "orders.replies"}, Checkout)
	if err != nil {
		log.Fatal(err)
	}
	orders.Register(router, sub)

	warehouse, err := saga.NewParticipant(pool, saga.ParticipantConfig{Consumer: "warehouse"},
		saga.Handle(Reserve, reserve), saga.HandleUndo(Release, release),
		saga.HandleCall(Charge, charge), saga.HandleUndo(Refund, refund))
	if err != nil {
		log.Fatal(err)
	}
	warehouse.Register(router, sub)
	run()

	for i, order := range []Order{{Item: "book", Cents: 1200}, {Item: "book", Cents: 99_000}} {
		id := fmt.Sprint("order-", i+1)
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := Checkout.Start(ctx, orders, tx, id, order)
			return err
		})
		if err != nil {
			log.Fatal(err)
		}
		info, err := orders.Wait(ctx, Checkout.Name, id)
		if err != nil {
			log.Fatal(err)
		}
		for _, entry := range info.History {
			fmt.Println(id, entry)
		}
	}
	// Output:
	// order-1 started
	// order-1 reserve sent: reserve.v1
	// order-1 reserve done
	// order-1 charge sent: charge.v1
	// order-1 charge done
	// order-1 confirm done
	// order-1 finished: completed
	// order-2 started
	// order-2 reserve sent: reserve.v1
	// order-2 reserve done
	// order-2 charge sent: charge.v1
	// order-2 charge rejected: card declined
	// order-2 reserve undo sent: release.v1
	// order-2 reserve undone
	// order-2 finished: compensated
}

// exampleService is what a service has anyway: a database, a router and a relay.
// Watermill's in-memory Pub/Sub stands in for Kafka.
func exampleService(ctx context.Context) (_ *pgxpool.Pool, _ *message.Router, _ message.Subscriber, run, stop func()) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	pool, drop := testenv.ExampleDB(`CREATE TABLE confirmed (id text, payment text)`, `CREATE TABLE stock AS SELECT 'book' AS item, 5 AS free`)

	broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(err)
	relay, err := outbox.NewRelay(pool, broker, outbox.RelayConfig{Logger: slog.New(slog.DiscardHandler)})
	check(err)

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	run = func() {
		running.Go(func() { check(router.Run(ctx)) })
		<-router.Running()
		running.Go(func() { check(relay.Run(ctx)) })
	}
	return pool, router, broker, run, func() {
		cancel()
		running.Wait()
		drop()
	}
}
