package millracetest

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// Env is one test's database and broker. Its methods fail the test on an error, so
// call them from the test's goroutine.
type Env struct {
	// Pool has up to 16 connections to the database at URL.
	Pool *pgxpool.Pool
	URL  string
	// Brokers is kfake, a Kafka broker in this process.
	Brokers []string
	// Logger writes to the test's output.
	Logger *slog.Logger
	// Patience is how long [Env.WaitFor] waits, and how long [CheckHandler] gives a
	// handler. It starts at 30 seconds.
	Patience time.Duration

	t       testing.TB
	running atomic.Bool
}

// New returns an empty broker, and a new database in which millrace.DefaultSchema is
// migrated and the setup scripts have run. Both are removed when the test ends.
func New(t testing.TB, setup ...string) *Env {
	t.Helper()
	db := testenv.WholeDB(t)
	broker, err := devstack.StartFakeKafka()
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	e := &Env{Pool: db.Pool, URL: db.URL, Brokers: broker.Brokers, Logger: testenv.Logger(t), Patience: 30 * time.Second, t: t}
	for _, script := range setup {
		e.Exec(script)
	}
	return e
}

// checkPatience ends the test if Patience has lost its unit.
func (e *Env) checkPatience() {
	e.t.Helper()
	if err := setting.CheckDuration("Env.Patience", e.Patience, time.Millisecond); err != nil {
		e.t.Fatalf("millracetest: %v", err)
	}
}

// Stop stops the private server, if there is one. It ends with the test binary in
// any case, so only a TestMain that looks for leaked goroutines needs to call this.
func Stop() { testenv.Stop() }

// Exec runs a statement, or several if there are no arguments.
func (e *Env) Exec(sql string, args ...any) {
	e.t.Helper()
	if _, err := e.Pool.Exec(context.Background(), sql, args...); err != nil { // t.Context has ended in a cleanup
		e.t.Fatalf("millracetest: %v, in:\n%s", err, sql)
	}
}

// Int returns the one number that a query selects.
func (e *Env) Int(query string, args ...any) (n int) {
	e.t.Helper()
	if err := e.Pool.QueryRow(context.Background(), query, args...).Scan(&n); err != nil {
		e.t.Fatalf("millracetest: %v, in:\n%s", err, query)
	}
	return n
}

const partitions = 3

// CreateTopics creates topics of three partitions. Publishing creates a topic too,
// but a subscriber that was there first takes seconds to find it.
func (e *Env) CreateTopics(topics ...string) {
	e.t.Helper()
	require.NoError(e.t, devstack.CreateTopics(e.t.Context(), e.Brokers, partitions, topics...))
}

// Publisher returns a publisher to the test's broker.
func (e *Env) Publisher() message.Publisher {
	e.t.Helper()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: e.Brokers, Logger: e.Logger})
	require.NoError(e.t, err)
	e.t.Cleanup(func() { assert.NoError(e.t, publisher.Close()) })
	return publisher
}

// Subscriber returns a subscriber to the test's broker, in a consumer group.
func (e *Env) Subscriber(group string) message.Subscriber {
	e.t.Helper()
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: e.Brokers, Group: group, Logger: e.Logger})
	require.NoError(e.t, err)
	e.t.Cleanup(func() { assert.NoError(e.t, subscriber.Close()) })
	return subscriber
}

// StartRelay sends the outbox to the broker until the test ends.
func (e *Env) StartRelay() {
	e.t.Helper()
	relay, err := outbox.NewRelay(e.Pool, e.Publisher(), outbox.RelayConfig{Logger: e.Logger})
	require.NoError(e.t, err)
	e.Run(relay.Run)
}

// Run calls run, such as a router's Run, in the background. When the test ends it
// cancels the context and waits. An error other than that cancellation fails the test.
func (e *Env) Run(run func(context.Context) error) {
	e.running.Store(true)
	ctx, done := e.t.Context(), make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil && !errors.Is(err, ctx.Err()) {
			e.t.Errorf("millracetest: what was given to Run failed: %v", err)
		}
	}()
	e.t.Cleanup(func() { <-done })
}
