package libraries

import (
	"context"
	"database/sql"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/lab/libraries/sqlc/onpgx"
	"github.com/millrace-go/millrace/lab/libraries/sqlc/onsql"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

func TestSqlcOnPgx(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, ordersTable)
	queries := onpgx.New(env.Pool)
	handler := func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if err := queries.WithTx(tx).CountPayment(ctx, millrace.Key(msg)); err != nil {
			return err
		}
		return events.Add(ctx, tx, paid(millrace.Key(msg)))
	}
	checkPayments(t, env, handler)
}

func TestSqlcOnDatabaseSQL(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, ordersTable)
	queries := onsql.New(openSQL(t, env.URL))
	checkPayments(t, env, func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
		if err := queries.WithTx(tx).CountPayment(ctx, millrace.Key(msg)); err != nil {
			return err
		}
		return events.Add(ctx, outbox.SQL(tx), paid(millrace.Key(msg)))
	})
}

// sqlxWrapper returns a function that makes a *sqlx.Tx of a handler's *sql.Tx.
func sqlxWrapper(db *sqlx.DB) (func(*sql.Tx) *sqlx.Tx, error) {
	template, err := db.Beginx()
	if err != nil {
		return nil, err
	}
	return func(tx *sql.Tx) *sqlx.Tx {
		wrapped := *template
		wrapped.Tx = tx
		return &wrapped
	}, template.Rollback()
}

const countPaymentByName = `INSERT INTO orders VALUES (:id, :payments) ON CONFLICT (id) DO UPDATE SET payments = orders.payments + 1`

func TestSqlxInAHandler(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, ordersTable)
	wrap, err := sqlxWrapper(sqlx.NewDb(openSQL(t, env.URL), "pgx"))
	require.NoError(t, err)
	checkPayments(t, env, func(ctx context.Context, tx *sql.Tx, msg *message.Message) error {
		if _, err := wrap(tx).NamedExecContext(ctx, countPaymentByName, Order{millrace.Key(msg), 1}); err != nil {
			return err
		}
		return events.Add(ctx, outbox.SQL(tx), paid(millrace.Key(msg)))
	})
}

func TestSqlxWritesEvents(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	db := sqlx.NewDb(openSQL(t, env.URL), "pgx")
	kept, dropped := db.MustBegin(), db.MustBegin()
	require.NoError(t, events.Add(t.Context(), outbox.SQL(kept), paid("kept")))
	require.NoError(t, events.Add(t.Context(), outbox.SQL(dropped), paid("dropped")))
	require.NoError(t, kept.Commit())
	require.NoError(t, dropped.Rollback())
	env.RequireEvents("paid", paid("kept"))
}
