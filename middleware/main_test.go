package middleware_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(victimURL); url != "" {
		runVictim(url, os.Getenv(victimSchema))
	}
	testenv.Main(m)
}

const patience = 30 * time.Second

var errBroken = errors.New("broken")

// The tests are written against outbox.Tx, so that each runs on every driver.
type (
	handler      = func(ctx context.Context, tx outbox.Tx, msg *message.Message) error
	returning    = func(ctx context.Context, tx outbox.Tx, msg *message.Message) ([]*message.Message, error)
	lazyHandler  = func(ctx context.Context, begin func() (outbox.Tx, error), msg *message.Message) error
	batchHandler = func(ctx context.Context, tx outbox.Tx, msgs []*message.Message) error
)

type consumer struct {
	Subscriber  func(message.Subscriber) message.Subscriber
	Middleware  message.HandlerMiddleware
	Handle      func(handler, ...middleware.HandleOption) message.NoPublishHandlerFunc
	HandleLazy  func(lazyHandler) message.NoPublishHandlerFunc
	Handler     func(returning) message.HandlerFunc
	HandleBatch func(middleware.BatchConfig, batchHandler) message.NoPublishHandlerFunc
}

func adapt[T any](c *middleware.Consumer[T], wrap func(T) outbox.Tx) consumer {
	return consumer{
		Subscriber: c.Subscriber, Middleware: c.Middleware,
		Handle: func(fn handler, options ...middleware.HandleOption) message.NoPublishHandlerFunc {
			return c.Handle(func(ctx context.Context, tx T, msg *message.Message) error { return fn(ctx, wrap(tx), msg) }, options...)
		},
		HandleLazy: func(fn lazyHandler) message.NoPublishHandlerFunc {
			return c.HandleLazy(func(ctx context.Context, begin func() (T, error), msg *message.Message) error {
				return fn(ctx, func() (outbox.Tx, error) {
					tx, err := begin()
					return wrap(tx), err
				}, msg)
			})
		},
		Handler: func(fn returning) message.HandlerFunc {
			return middleware.Handler(func(ctx context.Context, tx T, msg *message.Message) ([]*message.Message, error) {
				return fn(ctx, wrap(tx), msg)
			})
		},
		HandleBatch: func(cfg middleware.BatchConfig, fn batchHandler) message.NoPublishHandlerFunc {
			return c.HandleBatch(cfg, func(ctx context.Context, tx T, msgs []*message.Message) error { return fn(ctx, wrap(tx), msgs) })
		},
	}
}

type driver func(t *testing.T, db testenv.Database, cfg middleware.Config) consumer

func onPgx(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
	once, err := middleware.New(db.Pool, cfg)
	require.NoError(t, err)
	return adapt(once, func(tx pgx.Tx) outbox.Tx { return tx })
}

func onPgxWith(change func(*pgx.ConnConfig)) driver {
	return func(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
		poolCfg := db.Pool.Config()
		change(poolCfg.ConnConfig)
		var err error
		db.Pool, err = pgxpool.NewWithConfig(t.Context(), poolCfg)
		require.NoError(t, err)
		t.Cleanup(db.Pool.Close)
		return onPgx(t, db, cfg)
	}
}

func onSQL(name string) driver {
	return func(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
		std, err := sql.Open(name, db.URL)
		require.NoError(t, err)
		size := min(int(db.Pool.Stat().MaxConns()), 8)
		std.SetMaxOpenConns(size)
		std.SetMaxIdleConns(size)
		t.Cleanup(func() { _ = std.Close() })
		once, err := middleware.NewSQL(std, cfg)
		require.NoError(t, err)
		return adapt(once, func(tx *sql.Tx) outbox.Tx { return outbox.SQL(tx) })
	}
}

var drivers = map[string]driver{
	"pgx":     onPgx,
	"sql+pgx": onSQL("pgx"),
	"sql+pq":  onSQL("postgres"),
}

func eachDriver(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Parallel()
	for name, d := range drivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, testenv.DB(t), d))
		})
	}
}

// rig is a schema with a table of effects, and a source of messages.
type rig struct {
	testenv.Database
	t      *testing.T
	driver driver
	source source
	dead   *inbox.Store
}

func newRig(t *testing.T, db testenv.Database, d driver) *rig {
	db.Exec(t, `CREATE TABLE {schema}.effects (n serial, key text, id text)`)
	dead, err := inbox.NewStore(db.Pool, db.Schema)
	require.NoError(t, err)
	return &rig{db, t, d, make(source), dead}
}

func pgxRig(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, testenv.DB(t), onPgx)
}

// once returns a consumer that gives up after three quick attempts.
func (r *rig) once(change ...func(*middleware.Config)) consumer {
	cfg := middleware.Config{
		Consumer: "inventory", Schema: r.Schema, Logger: testenv.Logger(r.t),
		Inbox: inbox.Policy{MaxAttempts: 3, MinBackoff: time.Millisecond, MaxBackoff: 5 * time.Millisecond},
	}
	for _, c := range change {
		c(&cfg)
	}
	return r.driver(r.t, r.Database, cfg)
}

func noInbox(cfg *middleware.Config) { cfg.DisableInbox = true }

// effect is the handler that records the message.
func (r *rig) effect(ctx context.Context, tx outbox.Tx, msg *message.Message) error {
	_, err := tx.Exec(ctx, r.SQL(`INSERT INTO {schema}.effects (key, id) VALUES ($1, $2)`), millrace.Key(msg), msg.UUID)
	return err
}

// effectThen records the message and then does something else.
func (r *rig) effectThen(then func(ctx context.Context, msg *message.Message) error) handler {
	return func(ctx context.Context, tx outbox.Tx, msg *message.Message) error {
		if err := r.effect(ctx, tx, msg); err != nil {
			return err
		}
		return then(ctx, msg)
	}
}

func (r *rig) strings(query string, args ...any) []string {
	r.t.Helper()
	rows, _ := r.Pool.Query(r.t.Context(), r.SQL(query), args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(r.t, err)
	return values
}

func (r *rig) effects() []string { return r.strings(`SELECT id FROM {schema}.effects ORDER BY n`) }

func (r *rig) until(condition string) {
	r.t.Helper()
	require.Eventually(r.t, func() bool {
		var met bool
		return r.Pool.QueryRow(r.t.Context(), r.SQL("SELECT "+condition)).Scan(&met) == nil && met
	}, patience, 10*time.Millisecond, condition)
}

const (
	inboxEmpty = `NOT EXISTS (SELECT FROM {schema}.inbox) AND NOT EXISTS (SELECT FROM {schema}.inbox_lanes)`
	// inboxAtRest: all that is left is dead letters and what waits behind them.
	inboxAtRest = `NOT EXISTS (SELECT FROM {schema}.inbox_lanes WHERE due_at IS NOT NULL OR holder IS NOT NULL)`
)

// deadLetter waits until nothing is left to try, and returns the one dead letter.
func (r *rig) deadLetter() inbox.DeadLetter {
	r.t.Helper()
	r.until(inboxAtRest)
	letters, err := r.dead.List(r.t.Context(), inbox.Filter{}, inbox.Page{})
	require.NoError(r.t, err)
	require.Len(r.t, letters, 1)
	letter, err := r.dead.Get(r.t.Context(), letters[0].ID)
	require.NoError(r.t, err)
	return letter
}

func (r *rig) retryAll() {
	r.t.Helper()
	_, err := r.dead.Retry(r.t.Context(), inbox.Filter{All: true})
	require.NoError(r.t, err)
}

// serve runs one handler on the rig's source.
func (r *rig) serve(once consumer, h message.NoPublishHandlerFunc, outer ...message.HandlerMiddleware) (stop func()) {
	return testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddMiddleware(outer...)
		router.AddConsumerHandler("reserve", "orders", once.Subscriber(r.source), h)
	})
}

func (r *rig) handle(fn handler, change ...func(*middleware.Config)) (stop func()) {
	once := r.once(change...)
	return r.serve(once, once.Handle(fn))
}

func msg(key, id string) *message.Message {
	m := message.NewMessage(id, []byte("payload of "+id))
	m.Metadata[millrace.MetaTime] = time.Now().UTC().Format(millrace.TimeLayout)
	if key != "" {
		m.Metadata[millrace.MetaKey] = key
	}
	return m
}

// deliver sends each message in turn, and requires that it is acked.
func (r *rig) deliver(msgs ...*message.Message) {
	r.t.Helper()
	for _, m := range msgs {
		require.True(r.t, r.source.deliver(m), "message %q was nacked", m.UUID)
	}
}

// source is a subscriber that delivers what the test hands it. Like Watermill's
// own, it ends a message's context once the message is acked or nacked.
type source chan *message.Message

func (s source) deliver(m *message.Message) (acked bool) {
	m = m.Copy()
	s <- m
	select {
	case <-m.Acked():
		return true
	case <-m.Nacked():
		return false
	}
}

func (s source) Subscribe(ctx context.Context, _ string) (<-chan *message.Message, error) {
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for {
			select {
			case m := <-s:
				msgCtx, cancel := context.WithCancel(ctx)
				m.SetContext(msgCtx)
				go func() {
					defer cancel()
					select {
					case <-m.Acked():
					case <-m.Nacked():
					}
				}()
				out <- m
			case <-ctx.Done():
				return
			}
		}
	}()
	return out, nil
}

func (source) Close() error { return nil }
