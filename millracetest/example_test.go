package millracetest_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

// This package has no TestMain, as a user's has none.

const tables = `CREATE TABLE stock (product text PRIMARY KEY, free int); INSERT INTO stock VALUES ('tea', 10)`

func reserve(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	if _, err := tx.Exec(ctx, `UPDATE stock SET free = free - 1 WHERE product = $1`, string(msg.Payload)); err != nil {
		return err
	}
	return outbox.Writer{}.Add(ctx, tx, outbox.Event{Topic: "stock", Type: "stock.reserved", Payload: msg.Payload})
}

func TestReserveTakesEffectOnce(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, tables)

	millracetest.CheckHandler(env, reserve,
		millracetest.Message(outbox.Event{Key: "order-1", Payload: []byte("tea")}),
		millracetest.Message(outbox.Event{Key: "order-2", Payload: []byte("tea")}))

	require.Equal(t, 8, env.Int(`SELECT free FROM stock`))
	reserved := outbox.Event{Type: "stock.reserved", Payload: []byte("tea")}
	env.RequireEvents("stock", reserved, reserved)
}

func register(svc *service.Service) error {
	svc.Handle("reserve", "orders", reserve)
	return nil
}

func TestOrderReachesTheStock(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, tables)
	env.Serve(service.Config{Name: "inventory"}, register)

	env.Add(outbox.Event{ID: "order-1", Topic: "orders", Payload: []byte("tea")})

	env.WaitFor(func() bool { return env.Int(`SELECT free FROM stock`) == 9 })
	env.RequireEvents("stock", outbox.Event{Headers: map[string]string{millrace.MetaCausationID: "order-1"}})
}

func TestOrderReachesTheStockOnARouterOfYourOwn(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, tables)
	env.CreateTopics("orders", "stock")

	once, err := middleware.New(env.Pool, middleware.Config{Consumer: "inventory", Logger: env.Logger})
	require.NoError(t, err)
	router := message.NewDefaultRouter(watermill.NewSlogLogger(env.Logger))
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(env.Subscriber("inventory")), once.Handle(reserve))
	env.Run(router.Run)
	env.StartRelay()

	env.Add(outbox.Event{ID: "order-1", Topic: "orders", Payload: []byte("tea")})

	env.WaitFor(func() bool { return env.Int(`SELECT free FROM stock`) == 9 })
	env.RequireEvents("stock", outbox.Event{Headers: map[string]string{millrace.MetaCausationID: "order-1"}})
}

func ExampleMessage() {
	msg := millracetest.Message(outbox.Event{Key: "order-1", Type: "order.placed", Payload: []byte("tea")})
	fmt.Println(millrace.Key(msg), msg.Metadata[millrace.MetaType], string(msg.Payload))
	// Output: order-1 order.placed tea
}
