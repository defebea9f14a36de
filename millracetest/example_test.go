package millracetest_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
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
		message.NewMessage("order-1", []byte("tea")),
		message.NewMessage("order-2", []byte("tea")))

	require.Equal(t, 8, env.Int(`SELECT free FROM stock`))
	reserved := outbox.Event{Type: "stock.reserved", Payload: []byte("tea")}
	env.RequireEvents("stock", reserved, reserved)
}

func TestOrderReachesTheStock(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, tables)
	env.CreateTopics("orders", "stock")

	once, err := middleware.New(env.Pool, middleware.Config{Consumer: "inventory", Logger: env.Logger})
	require.NoError(t, err)
	router := message.NewDefaultRouter(nil)
	router.AddConsumerHandler("reserve", "orders", once.Subscriber(env.Subscriber("inventory")), once.Handle(reserve))
	env.Run(router.Run)
	env.StartRelay()

	env.Exec(`SELECT millrace.enqueue('orders', 'tea', id => 'order-1')`)

	require.Eventually(t, func() bool { return len(env.Events("stock")) > 0 }, time.Minute, 10*time.Millisecond)
	env.RequireEvents("stock", outbox.Event{Headers: map[string]string{millrace.MetaCausationID: "order-1"}})
}

func ExampleCheckHandler() {
	_ = func(t *testing.T) {
		env := millracetest.New(t, tables)
		millracetest.CheckHandler(env, reserve, message.NewMessage("order-1", []byte("tea")))
		env.RequireEvents("stock", outbox.Event{Type: "stock.reserved"})
	}
}
