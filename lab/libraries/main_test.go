package libraries

import (
	"context"
	"database/sql"
	_ "embed"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

//go:embed sqlc/schema.sql
var ordersTable string

var events outbox.Writer

func openSQL(t *testing.T, url string) *sql.DB {
	t.Helper()
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func paid(order string) outbox.Event {
	return outbox.Event{Topic: "paid", Key: order, Payload: []byte(order)}
}

// checkPayments gives two payments of one order to a handler that counts each and adds
// an event. They come by the worst road, so a write that escapes the transaction shows.
func checkPayments[T any](t *testing.T, env *millracetest.Env, handler func(context.Context, T, *message.Message) error) {
	t.Helper()
	payment := outbox.Event{Key: "o-1", Payload: []byte("{}")}
	millracetest.CheckHandler(env, handler, millracetest.Message(payment), millracetest.Message(payment))
	require.Equal(t, 2, env.Int(`SELECT payments FROM orders WHERE id = 'o-1'`))
	env.RequireEvents("paid", paid("o-1"), paid("o-1"))
}
