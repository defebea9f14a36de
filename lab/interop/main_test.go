package interop_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const patience = time.Minute

// background runs something until the test ends.
func background(t *testing.T, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	t.Cleanup(func() { cancel(); assert.NoError(t, <-done) })
}

func relay(t *testing.T, db testenv.Database, publisher message.Publisher, format outbox.Format) {
	r, err := outbox.NewRelay(db.Pool, publisher, outbox.RelayConfig{Schema: db.Schema, Format: format, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	background(t, r.Run)
}

func add(t *testing.T, db testenv.Database, events ...outbox.Event) {
	require.NoError(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
		return outbox.Writer{Schema: db.Schema}.Add(t.Context(), tx, events...)
	}))
}

// consume has each message take effect as a row of the table effects, unless check
// fails it afterwards.
func consume(t *testing.T, db testenv.Database, sub message.Subscriber, topic string, cfg middleware.Config, check func(context.Context, *message.Message) error) {
	db.Exec(t, `CREATE TABLE {schema}.effects (n serial, key text, payload text)`)
	cfg.Schema, cfg.Logger = db.Schema, testenv.Logger(t)
	once, err := middleware.New(db.Pool, cfg)
	require.NoError(t, err)
	record := once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		if _, err := tx.Exec(ctx, db.SQL(`INSERT INTO {schema}.effects (key, payload) VALUES ($1, $2)`), millrace.Key(msg), string(msg.Payload)); err != nil {
			return err
		}
		return check(ctx, msg)
	})
	testenv.RunRouter(t, func(router *message.Router) { router.AddConsumerHandler("record", topic, once.Subscriber(sub), record) })
}

// effects waits for n effects, and returns the payloads of each key in order.
func effects(t *testing.T, db testenv.Database, n int) map[string][]string {
	await(t, db, `SELECT count(*) >= $1 FROM {schema}.effects`, n)
	byKey := map[string][]string{}
	var key, payload string
	rows, _ := db.Pool.Query(t.Context(), db.SQL(`SELECT key, payload FROM {schema}.effects ORDER BY n`))
	_, err := pgx.ForEachRow(rows, []any{&key, &payload}, func() error {
		byKey[key] = append(byKey[key], payload)
		return nil
	})
	require.NoError(t, err)
	return byKey
}

func await(t *testing.T, db testenv.Database, query string, args ...any) {
	t.Helper()
	require.Eventually(t, func() bool {
		var met bool
		return db.Pool.QueryRow(t.Context(), db.SQL(query), args...).Scan(&met) == nil && met
	}, patience, 10*time.Millisecond, query)
}

const allSent = `SELECT NOT EXISTS (SELECT FROM {schema}.outbox_pending)`
