//go:build !apachekafka

package steering_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/middleware"
)

// limited puts the handler on record and sets its limits, before any instance that has messages.
func (r *rig) limited(rate float64, concurrency int) {
	stop := r.start(setup{})
	r.until(totals, instances(1))
	stop()
	require.NoError(r.t, r.SetRateLimit(r.t.Context(), totals, rate))
	require.NoError(r.t, r.SetConcurrencyLimit(r.t.Context(), totals, concurrency))
}

func TestInstancesShareOneRateInKeyOrder(t *testing.T) {
	r := newRig(t)
	r.limited(40, 0)
	require.ErrorIs(t, r.SetRateLimit(t.Context(), totals, math.NaN()), admin.ErrCannotChange)
	var first, second atomic.Int64
	for _, calls := range []*atomic.Int64{&first, &second} {
		r.start(setup{before: func(context.Context, int) error { calls.Add(1); return nil }})
	}
	started := time.Now()
	r.publish(2000)
	require.Eventually(t, func() bool { return first.Load() >= 30 && second.Load() >= 30 }, patience, time.Millisecond)
	// A slow machine only makes this bound easier to keep.
	require.LessOrEqual(t, float64(first.Load()+second.Load()), 40*time.Since(started).Seconds()+4)

	require.NoError(t, r.SetRateLimit(t.Context(), totals, 0))
	r.requireEffects(0)
}

func TestNoMoreMessagesRunAtOnceThanTheLimit(t *testing.T) {
	r := newRig(t)
	r.limited(0, 2)
	var running atomic.Int64
	release := make(chan struct{})
	r.publish(keys)
	r.start(setup{before: func(context.Context, int) error {
		running.Add(1)
		<-release
		return nil
	}})
	require.Eventually(t, func() bool { return running.Load() >= 2 }, patience, time.Millisecond)
	require.NoError(t, r.Pause(t.Context(), totals))
	r.until(totals, func(h admin.Handler) bool { return h.State == admin.HandlerPausing && lag(keys)(h) })
	require.EqualValues(t, 2, running.Load())

	require.NoError(t, r.SetConcurrencyLimit(t.Context(), totals, 0))
	r.resume()
	require.Eventually(t, func() bool { return running.Load() == keys }, patience, time.Millisecond)
	close(release)
	r.requireEffects(0)
}

func TestOtherSubscribersPauseAndAreRefusedAReplay(t *testing.T) {
	t.Parallel()
	t.Run("wmkafka", func(t *testing.T) {
		r := newRig(t)
		sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: testenv.Brokers(t), Group: r.topic, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		r.limited(0, 0)
		require.NoError(t, r.Pause(t.Context(), totals))
		r.publish(16)
		r.start(setup{sub: sub, unnamed: true})
		r.until(totals, lag(16))
		require.Zero(t, r.count("effects"))
		require.ErrorContains(t, r.Replay(t.Context(), totals, time.Time{}), "only a handler on kafka.Subscriber")
		r.resume()
		r.requireEffects(0)
	})
	t.Run("in memory", func(t *testing.T) {
		r := newRig(t)
		broker := gochannel.NewGoChannel(gochannel.Config{}, nil)
		var failing atomic.Bool
		failing.Store(true)
		r.start(setup{sub: broker, unnamed: true, before: func(_ context.Context, id int) error {
			if failing.Load() {
				return errDown
			}
			return nil
		}})
		require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
		r.awaitRows("inbox", 1)
		require.NoError(t, r.Pause(t.Context(), totals))
		r.await()
		failing.Store(false)
		require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
		r.awaitRows("inbox WHERE due_at < now() - interval '0.5 s'", 1)
		h := r.until(totals, func(h admin.Handler) bool { return h.Retrying == 1 })
		require.Equal(t, errDown.Error(), h.LastError)
		require.Nil(t, h.Lag)
		require.Zero(t, r.count("effects"))
		r.resume()
		r.requireEffects(0)
	})
	t.Run("without an inbox", func(t *testing.T) {
		r := newRig(t)
		once, err := middleware.New(r.Pool, middleware.Config{Consumer: totals.Consumer, Schema: r.Database.Schema, DisableInbox: true})
		require.NoError(t, err)
		testenv.RunRouter(r.t, func(router *message.Router) {
			router.AddConsumerHandler(totals.Name, r.topic, once.Subscriber(r.subscriber(setup{})), once.Handle(r.handler(setup{})))
		})
		r.publish(1)
		r.requireEffects(0)
		require.ErrorContains(t, r.Pause(t.Context(), totals), "DisableInbox")
	})
}

// statements counts those that name the tables of records and reports.
type statements struct{ atomic.Int64 }

func (s *statements) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	s.note(data.SQL)
	return ctx
}

func (s *statements) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	s.note(data.SQL)
}

func (*statements) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}
func (*statements) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (*statements) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}

func (s *statements) note(sql string) {
	if strings.Contains(sql, ".handler") {
		s.Add(1)
	}
}

func TestTwoHundredIdleHandlersShareTheirStatements(t *testing.T) {
	r := newRig(t)
	var sent statements
	cfg := r.Pool.Config()
	cfg.ConnConfig.Tracer = &sent
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	once, broker := r.consumer(pool), gochannel.NewGoChannel(gochannel.Config{}, nil)
	testenv.RunRouter(r.t, func(router *message.Router) {
		for i := range 200 {
			name := fmt.Sprint("handler-", i)
			router.AddConsumerHandler(name, r.topic, once.SubscriberFor(name, broker), once.Handle(r.handler(setup{})))
		}
	})
	r.awaitRows("handler_instances WHERE report <> '{}'", 200)

	started, before := time.Now(), sent.Load()
	require.Eventually(t, func() bool { return sent.Load() >= before+3 }, patience, time.Millisecond)
	require.LessOrEqual(t, float64(sent.Load()-before), 2*time.Since(started).Seconds()+3)
}
