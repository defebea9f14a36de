package service_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

type watchedPublisher struct {
	message.Publisher
	closed chan struct{}
}

func (p watchedPublisher) Close() error {
	defer close(p.closed)
	return p.Publisher.Close()
}

func TestShutdownFinishesTheWorkInHandAndSendsItsEvents(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := w.config()
	cfg.Topics, cfg.MetricsListen, cfg.DrainTimeout = topics("orders", "shipped", "answered", "unused"), "0", 20*time.Second
	svc := w.service(cfg)
	entered, answer, ship := make(chan struct{}, 10), make(chan struct{}), make(chan struct{})
	svc.Handle("ship", "orders", func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		entered <- struct{}{}
		<-ship
		return announce(ctx, tx, "shipped", msg.UUID)
	})
	svc.Route("POST /", svc.Idempotent(httpkey.Config{Caller: anyone}, func(_ http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		entered <- struct{}{}
		<-answer
		return announce(r.Context(), tx, "answered", "")
	}))
	// The router closes an idle handler's publisher as soon as it begins to stop.
	publisher := watchedPublisher{svc.Publisher(), make(chan struct{})}
	svc.Router().AddHandler("idle", "unused", svc.Subscriber("idle"), "unused", publisher, message.PassthroughHandler)
	for n := range 3 {
		w.Add(outbox.Event{ID: fmt.Sprint(n), Topic: "orders", Key: "one key"})
	}
	stop, wait := w.start(svc.Run)
	routes, metrics, answered := w.routesURL(), w.metricsURL(), make(chan int, 1)
	go func() {
		status, _ := call("POST", routes)
		answered <- status
	}()
	<-entered
	<-entered
	<-svc.Router().Running()

	stop()
	w.WaitFor(func() bool {
		status, state := call("GET", metrics+"/readyz")
		return status == http.StatusServiceUnavailable && state == "stopping"
	})
	close(answer)
	require.Equal(t, http.StatusOK, <-answered)
	<-publisher.closed
	close(ship)
	require.NoError(t, wait())

	shipped := len(w.Events("shipped"))
	require.Positive(t, shipped)
	require.Equal(t, shipped, w.records("shipped"))
	require.Equal(t, 1, w.records("answered"))
	require.Zero(t, w.Int(`SELECT count(*) FROM millrace.outbox_pending`))

	// What had not started is still in Kafka.
	next := w.service(w.config())
	next.Handle("ship", "orders", func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		return announce(ctx, tx, "shipped", msg.UUID)
	})
	w.start(next.Run)
	w.WaitFor(func() bool { return len(w.Events("shipped")) >= 3 })
	w.RequireEvents("shipped", outbox.Event{Key: "0"}, outbox.Event{Key: "1"}, outbox.Event{Key: "2"})
}

// An event from SQL wakes no relay, so a relay that is simply stopped has not read it.
func TestShutdownSendsAnEventThatTheRelayHasYetToRead(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := w.config()
	cfg.Topics = topics("last")
	svc := w.service(cfg)
	svc.Go(func(ctx context.Context) error {
		<-ctx.Done()
		_, err := w.Pool.Exec(context.WithoutCancel(ctx), `SELECT millrace.enqueue(topic => 'last', key => 'k', payload => 'x'::bytea)`)
		return err
	})
	stop, wait := w.start(svc.Run)
	w.awaitLog("relay is leading")
	stop()
	require.NoError(t, wait())
	require.Equal(t, 1, w.records("last"))
}

func TestShutdownCutsOffWhatOutlastsTheDrainAndLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := w.config()
	cfg.Topics, cfg.DrainTimeout = topics("orders"), 50*time.Millisecond
	svc := w.service(cfg)
	var hung atomic.Int64
	hang := func(ctx context.Context, tx pgx.Tx) error {
		err := announce(ctx, tx, "shipped", "cut off")
		hung.Add(1)
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	}
	svc.Handle("ship", "orders", func(ctx context.Context, tx pgx.Tx, _ *message.Message) error { return hang(ctx, tx) })
	svc.Route("POST /", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = svc.InTx(r.Context(), hang) }))
	w.Add(outbox.Event{Topic: "orders", Key: "order-1"})
	stop, wait := w.start(svc.Run)
	go call("POST", w.routesURL())
	w.WaitFor(func() bool { return hung.Load() == 2 })
	stop()
	require.NoError(t, wait())

	next := w.service(w.config())
	next.Handle("ship", "orders", func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		return announce(ctx, tx, "shipped", millrace.Key(msg))
	})
	w.start(next.Run)
	w.WaitFor(func() bool { return len(w.Events("shipped")) > 0 })
	w.RequireEvents("shipped", outbox.Event{Key: "order-1"})
}

func TestAPartThatFailsStopsTheService(t *testing.T) {
	t.Parallel()
	w := newWorld(t)

	svc := w.service(w.config())
	failure := errors.New("the task failed")
	svc.Go(func(context.Context) error { return failure })
	require.ErrorIs(t, svc.Run(t.Context()), failure)

	cfg := w.config()
	cfg.Schema, cfg.NoMigrate = "unmigrated", true
	require.ErrorContains(t, w.service(cfg).Run(t.Context()), "start the relay")

	svc = w.service(w.config())
	svc.Handle("ship", "orders", ignore)
	svc.Go(func(context.Context) error {
		<-svc.Router().Running()
		return svc.Router().Close()
	})
	require.ErrorContains(t, svc.Run(t.Context()), "the router was closed")
}

func TestHealthAndMetricsAreServed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	cfg := w.config()
	schema := testenv.Name(t) // counters belong to the process
	cfg.Schema, cfg.MetricsListen, cfg.Topics = schema, " 0\r\n", topics("orders")
	cfg.Pool = testenv.Connect(t, w.URL)
	cfg.DrainTimeout = 50 * time.Millisecond
	svc := w.service(cfg)
	svc.Handle("ship", "orders", ignore)
	require.NoError(t, svc.InTx(t.Context(), func(ctx context.Context, tx pgx.Tx) error { return announce(ctx, tx, "orders", "") }))
	w.start(svc.Run)
	url := w.metricsURL()
	for _, series := range []string{
		`millrace_relay_sent_total\{schema="` + schema + `",topic="orders"\} 1`,
		`millrace_outbox_pending\{schema="` + schema + `"\} 0`,
		`handler="ship".*schema="` + schema,
	} {
		w.WaitFor(func() bool {
			_, metrics := call("GET", url+"/metrics")
			return regexp.MustCompile(series).MatchString(metrics)
		})
	}
	status, _ := call("GET", url+"/readyz")
	require.Equal(t, http.StatusOK, status)

	taken := w.config()
	taken.MetricsListen = strings.TrimPrefix(url, "http://")
	require.ErrorContains(t, w.service(taken).Run(t.Context()), "choose another address with Config.MetricsListen")

	cfg.Pool.Close()
	status, state := call("GET", url+"/readyz")
	require.Equal(t, http.StatusServiceUnavailable, status)
	require.Equal(t, "no database", state)
	status, _ = call("GET", url+"/livez")
	require.Equal(t, http.StatusOK, status)
}
