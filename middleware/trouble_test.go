package middleware_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// onPoolOfFour gives the rig's consumers a pool of pgx's default size, apart from the test's own.
func (r *rig) onPoolOfFour() *rig {
	cfg := r.Pool.Config()
	cfg.MaxConns = 4
	pool, err := pgxpool.NewWithConfig(r.t.Context(), cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(pool.Close)
	inner := r.driver
	r.driver = func(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
		db.Pool = pool
		return inner(t, db, cfg)
	}
	return r
}

// deliverEach sends a message of its own key for each id, all at once. The function waits for their acks.
func (r *rig) deliverEach(ids ...string) (wait func()) {
	var deliveries sync.WaitGroup
	for _, id := range ids {
		deliveries.Go(func() { assert.True(r.t, r.source.deliver(msg(id, id)), id) })
	}
	return deliveries.Wait
}

func numbered(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

// logBuffer is a log that tests read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) use(cfg *middleware.Config) { cfg.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func (l *logBuffer) has(text string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), text)
}

func (l *logBuffer) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return l.has(text) }, patience, 5*time.Millisecond, "the log never said %q", text)
}

func TestOutsideCallsHoldNoConnection(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		const calls = 40
		var calling sync.WaitGroup
		calling.Add(calls)
		once := r.onPoolOfFour().once()
		r.serve(once, once.HandleLazy(func(ctx context.Context, begin func() (outbox.Tx, error), m *message.Message) error {
			calling.Done()
			calling.Wait()
			tx, err := begin()
			if err != nil {
				return err
			}
			return r.effect(ctx, tx, m)
		}))
		r.deliverEach(numbered("", calls)...)()
		require.Len(t, r.effects(), calls)
	})
}

func TestHungHandlersHoldBackOnlyTheirKeysAndLeaveThePoolUsable(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.DB(t), onPgx).onPoolOfFour()
	hanging := make(chan struct{}, 100)
	held, release := context.WithCancel(t.Context())
	defer release()
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		err := r.effect(ctx, tx, m)
		// It hangs even if a slow statement has already cost it the connection.
		if strings.HasPrefix(m.UUID, "hung") {
			hanging <- struct{}{}
			<-held.Done()
		}
		return err
	}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	// The fourth takes the pool's last connection, and has it taken back.
	hung := r.deliverEach(numbered("hung", 4)...)
	for range 4 {
		testenv.Await(t, hanging)
	}
	healthy := r.deliverEach(numbered("", 20)...)
	r.until(`count(*) = 20 FROM {schema}.effects`)
	healthy()
	require.Len(t, r.effects(), 20)
	release()
	hung()
	require.Len(t, r.effects(), 24)
}

func TestLockedRowsHoldBackOnlyTheirKeysAndCostNoAttempt(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.Exec(t, `CREATE TABLE {schema}.stock AS SELECT 'locked' || n AS id FROM generate_series(0, 2) n`)
		blocker, err := r.Pool.Begin(t.Context())
		require.NoError(t, err)
		defer blocker.Rollback(context.Background())
		_, err = blocker.Exec(t.Context(), r.SQL(`UPDATE {schema}.stock SET id = id`))
		require.NoError(t, err)
		r.onPoolOfFour().handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			// The statement ignores the handler's context.
			if _, err := tx.Exec(context.WithoutCancel(ctx), r.SQL(`UPDATE {schema}.stock SET id = id WHERE id = $1`), m.UUID); err != nil {
				return err
			}
			return r.effect(ctx, tx, m)
		}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })

		locked := r.deliverEach(numbered("locked", 3)...)
		r.until(`count(*) = 3 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, '{schema}.stock') > 0`)
		r.deliverEach(numbered("", 20)...)()
		require.NoError(t, blocker.Rollback(t.Context()))
		locked()
		r.until(`count(*) = 23 FROM {schema}.effects`)
	})
}

func TestAHandlerThatIgnoresItsContextLosesItsTransactionAtTheTimeLimit(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var log logBuffer
		release, late := make(chan struct{}), make(chan error, 1)
		var hasHung atomic.Bool
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			if err := r.effect(ctx, tx, m); err != nil || hasHung.Swap(true) {
				return err
			}
			<-release
			late <- r.effect(context.Background(), tx, m)
			return nil
		}, log.use, func(cfg *middleware.Config) { cfg.TimeLimit = time.Second })
		r.deliver(msg("k", "a"))
		r.until(inboxEmpty)
		log.await(t, `msg="handler is taking long" consumer=inventory handler=reserve event_id=a`)
		log.await(t, "still running at its TimeLimit of 1s")
		close(release)
		require.Error(t, testenv.Await(t, late))
		require.Equal(t, []string{"a"}, r.effects())
	})
}

func TestWaitingForAConnectionDoesNotUseUpATimeout(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.DB(t), onPgx).onPoolOfFour()
	const messages = 24
	var calling sync.WaitGroup
	var calls atomic.Int64
	calling.Add(messages)
	once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.serve(once, once.Handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if calls.Add(1) <= messages {
			calling.Done()
			calling.Wait() // so all ask for a connection at once, and need 4 s between them
		}
		if _, err := tx.Exec(ctx, "SELECT pg_sleep($1)", 0.5); err != nil {
			return err
		}
		return r.effect(ctx, tx, m)
	}), stock.Timeout(3*time.Second))
	r.deliverEach(numbered("", messages)...)()
	require.Len(t, r.effects(), messages)
	require.Greater(t, calls.Load(), int64(messages))
}

func TestAtShutdownRunningHandlersFinishAndQueuedOnesDoNotStart(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.DB(t), onPgx).onPoolOfFour()
	// The first 64 are noted in case of a crash. While that is slow they ask for no
	// connection, so all of them may start. The rest are sure to queue.
	const messages = 150
	var arrived sync.WaitGroup
	var started, cancelled atomic.Int64
	arrived.Add(messages)
	running, release := make(chan struct{}, messages), make(chan struct{})
	once := r.once()
	stop := r.serve(once, once.Handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		started.Add(1)
		err := r.effect(ctx, tx, m)
		running <- struct{}{}
		<-release
		if ctx.Err() != nil {
			cancelled.Add(1)
		}
		return err
	}), func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			arrived.Done()
			return next(m)
		}
	})
	acks := make(chan bool, messages)
	for _, id := range numbered("", messages) {
		go func() { acks <- r.source.deliver(msg(id, id)) }()
	}
	arrived.Wait()
	for range 3 {
		testenv.Await(t, running)
	}
	go stop()
	require.False(t, testenv.Await(t, acks), "a queued message was not handed back at once")
	close(release)
	stop()
	require.Zero(t, cancelled.Load())
	require.Len(t, r.effects(), int(started.Load()))
	require.Less(t, started.Load(), int64(messages))
}

func TestIdleHandlersShareOnePoll(t *testing.T) {
	r := pgxRig(t)
	var all roundTrips
	all.everything = true
	r.driver = onPgxWith(func(cfg *pgx.ConnConfig) { cfg.Tracer = &all })
	once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MinBackoff, cfg.Inbox.MaxBackoff = time.Hour, time.Hour })
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("reserve", "orders", once.Subscriber(r.source), once.Handle(r.failing(errBroken, nil)))
		for _, name := range numbered("idle", 100) {
			router.AddConsumerHandler(name, name, once.Subscriber(make(source)), once.Handle(r.effect))
		}
	})
	r.deliver(msg("k", "bad"))
	all.Store(0)
	all.polls.Store(0)
	require.Eventually(t, func() bool { return all.polls.Load() >= 4 }, patience, 5*time.Millisecond)
	require.Less(t, all.Load(), int64(20))
}

func TestHandlersResumeOnceNewConnectionsCanWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.DB(t).Direct(t), nil)
	var demoted atomic.Int64
	cfg := r.Pool.Config()
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) (err error) {
		if demoted.Add(1) <= 6 {
			_, err = conn.Exec(ctx, "SET default_transaction_read_only = on")
		}
		return err
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	r.driver = func(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
		db.Pool = pool
		return onPgx(t, db, cfg)
	}
	r.handle(r.effect, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.deliver(msg("k", "a"))
	require.Equal(t, []string{"a"}, r.effects())
}

func TestNothingIsAckedThatTheStandbyLacks(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t)
	r := newRig(t, db, onPgx)
	handle := r.once().Handle(r.effect)
	db.SetStandby(t, "absent")
	answered := make(chan error, 1)
	go func() { answered <- handle(msg("k", "a")) }()
	// The commit's wait is cancelled, then that of its confirmation, and then two of the look-ups that find its claim.
	for cancelled := int64(0); cancelled < 4; {
		require.Empty(t, answered)
		cancelled += db.Int(t, `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity, pg_sleep(0.02)
			WHERE wait_event = 'SyncRep' AND query_start < now() - interval '100 ms'`)
	}
	require.Equal(t, []string{"a"}, r.effects(), "the effect is visible, though only the primary has it")
	require.Empty(t, answered)
	db.SetStandby(t, "")
	require.NoError(t, <-answered)
	require.Equal(t, []string{"a"}, r.effects())
}
