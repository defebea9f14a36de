package millrace_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// logIn returns a pool whose role has one of the manual's and nothing else. A missing
// grant fails the test even where the library would only log it.
func logIn(t *testing.T, db testenv.Database, role string) *pgxpool.Pool {
	db.Exec(t, `CREATE ROLE as_`+role+` LOGIN PASSWORD 'test' IN ROLE millrace_`+role)
	cfg := db.Pool.Config()
	cfg.ConnConfig.User, cfg.ConnConfig.Password = "as_"+role, "test"
	cfg.ConnConfig.OnPgError = func(_ *pgconn.PgConn, err *pgconn.PgError) bool {
		assert.NotEqual(t, "42501", err.Code, "the %s: %v", role, err)
		return err.Severity != "FATAL"
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	require.NoError(t, millrace.Migrate(t.Context(), pool, millrace.MigrateConfig{}))
	return pool
}

// picky refuses the topic "refused".
type picky struct{ message.Publisher }

func (p picky) Publish(topic string, msgs ...*message.Message) error {
	if topic == "refused" {
		return outbox.ErrRefused
	}
	return p.Publisher.Publish(topic, msgs...)
}

func TestEachPartWorksWithOnlyItsDocumentedGrants(t *testing.T) {
	t.Parallel()
	ctx, log := t.Context(), testenv.Logger(t)
	db, _ := testenv.PrivateDB(t) // roles belong to the whole server
	require.NoError(t, millrace.Migrate(ctx, db.Pool, millrace.MigrateConfig{}))
	page, err := os.ReadFile("docs/production.md")
	require.NoError(t, err)
	grants := regexp.MustCompile("(?s)## Grants.*?```sql(.*?)```").FindSubmatch(page)
	require.NotNil(t, grants)
	db.Exec(t, string(grants[1]))
	until := func(condition string) {
		t.Helper()
		require.Eventually(t, func() bool { return t.Failed() || db.Int(t, `SELECT (`+condition+`)::int`) == 1 }, time.Minute, 10*time.Millisecond, condition)
		require.False(t, t.Failed())
	}
	broker, router := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil), message.NewDefaultRouter(nil)
	var events outbox.Writer

	writer := logIn(t, db, "writer")
	require.NoError(t, pgx.BeginFunc(ctx, writer, func(tx pgx.Tx) error {
		one := events.Add(ctx, tx, outbox.Event{Topic: "orders", Key: "k"})
		many := events.Add(ctx, tx, outbox.Event{Topic: "refused", Key: "k"}, outbox.Event{Topic: "refused", Key: "k"})
		later := events.Add(ctx, tx, outbox.Event{Topic: "orders", Key: "k", Delay: time.Millisecond}, outbox.Event{ID: "x", Topic: "orders", Delay: time.Hour})
		_, canceled := events.Cancel(ctx, tx, "x")
		_, inSQL := tx.Exec(ctx, `SELECT millrace.enqueue('orders', '', 'k'), millrace.cancel(millrace.enqueue('orders', '', deliver_at => now()))`)
		return errors.Join(one, many, later, canceled, inSQL)
	}))
	require.Zero(t, db.Int(t, `SELECT count(*) FROM unnest('{millrace.outbox,millrace.outbox_delayed}'::text[]) t WHERE has_column_privilege('as_writer', t, 'payload', 'SELECT')`))

	keys, err := httpkey.New(logIn(t, db, "http"), httpkey.Config{Caller: func(*http.Request) string { return "ann" }, Logger: log})
	require.NoError(t, err)
	db.Exec(t, `INSERT INTO millrace.http_keys VALUES ('', 'expired', '', now() - interval '1 day')`)
	api := keys.Handle(func(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		return events.Add(r.Context(), tx, outbox.Event{Topic: "orders", Key: "k"})
	})
	for _, replayed := range []string{"", "true"} {
		r, w := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil), httptest.NewRecorder()
		r.Header.Set(httpkey.Header, "k")
		api.ServeHTTP(w, r)
		require.Equal(t, http.StatusOK, w.Code)
		require.Equal(t, replayed, w.Header().Get(httpkey.ReplayedHeader))
	}

	var mended atomic.Bool
	once, err := middleware.New(logIn(t, db, "consumer"), middleware.Config{
		Consumer: "shop", Inbox: inbox.Policy{MaxAttempts: 2, MinBackoff: time.Millisecond}, Logger: log,
	})
	require.NoError(t, err)
	db.Exec(t, `INSERT INTO millrace.processed_events VALUES ('shop', 'expired', 'old', '2001-01-01', '2001-01-01', '2001-01-02')`)
	router.AddConsumerHandler("ship", "orders", once.Subscriber(broker), once.Handle(func(ctx context.Context, tx pgx.Tx, _ *message.Message) error {
		if !mended.Load() {
			return errors.New("not yet")
		}
		return events.Add(ctx, tx, outbox.Event{Topic: "shipped"})
	}))

	book := saga.Command[string, saga.None]{Name: "book", Topic: "bookings"}
	approved := saga.Signal[saga.None]{Name: "approved"}
	trip := saga.Definition[string]{Name: "trip", Version: 1, Steps: []saga.Step[string]{
		{Name: "plan", Do: saga.Local(func(context.Context, pgx.Tx, *string) error { return nil })},
		{Name: "approve", Do: saga.Await[string](approved, nil), Timeout: time.Hour},
		{Name: "book", Do: saga.Send(book, func(data string) string { return data })},
	}}
	home := logIn(t, db, "orchestrator")
	trips, err := saga.NewOrchestrator(home, saga.OrchestratorConfig{Consumer: "trips", ReplyTopic: "replies", Logger: log}, trip)
	require.NoError(t, err)
	trips.Register(router, broker)
	hotel, err := saga.NewParticipant(logIn(t, db, "participant"), saga.ParticipantConfig{Consumer: "hotel", Logger: log},
		saga.Handle(book, func(context.Context, pgx.Tx, string) error { return nil }))
	require.NoError(t, err)
	hotel.Register(router, broker)
	db.Exec(t, `INSERT INTO millrace.saga_steps (key, expires_at, state) VALUES (gen_random_uuid(), '2001-01-01', 'done')`)
	require.NoError(t, pgx.BeginFunc(ctx, home, func(tx pgx.Tx) error {
		_, err := trip.Start(ctx, trips, tx, "1", "")
		return errors.Join(err, approved.Send(ctx, trips, tx, trip.Name, "1", saga.None{}))
	}))

	relay, err := outbox.NewRelay(logIn(t, db, "relay"), picky{broker}, outbox.RelayConfig{Retention: time.Second, Logger: log})
	require.NoError(t, err)
	operator := logIn(t, db, "operator")
	var running errgroup.Group
	running.Go(func() error { return relay.Run(ctx) })
	running.Go(func() error { return router.Run(ctx) })
	t.Cleanup(func() { assert.NoError(t, running.Wait()) })

	until(`SELECT count(*) = 1 FROM millrace.sagas WHERE status = 'completed'`)
	until(`SELECT count(*) = 2 FROM millrace.outbox_parked`)
	until(`SELECT count(*) = 4 AND count(due_at) = 3 FROM millrace.inbox`)

	a, err := admin.New(operator, admin.Config{})
	require.NoError(t, err)
	_, err = a.Status(ctx)
	require.NoError(t, err)
	require.NotEmpty(t, a.Doctor(ctx, admin.DoctorConfig{}))
	_, err = a.Find(ctx, admin.Query{Text: "k"})
	require.NoError(t, err)
	_, err = a.Outbox.DiscardParked(ctx, outbox.ParkedFilter{All: true})
	require.NoError(t, err)
	dead, err := inbox.NewStore(operator, "")
	require.NoError(t, err)
	mended.Store(true)
	_, err = dead.Retry(ctx, inbox.Filter{All: true})
	require.NoError(t, err)
	until(`SELECT count(*) = 4 FROM millrace.processed_events WHERE handler = 'ship'`)

	for _, pruned := range []string{"outbox", "inbox", "http_keys WHERE key = 'expired'", "processed_events WHERE event_id = 'expired'", "saga_steps WHERE expires_at < now()"} {
		until(`NOT EXISTS (SELECT FROM millrace.` + pruned + `)`)
	}
}
