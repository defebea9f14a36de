package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	stock "github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// failing fails the message "bad" with err until repaired is set.
func (r *rig) failing(err error, repaired *atomic.Bool) handler {
	return r.effectThen(func(_ context.Context, m *message.Message) error {
		if m.UUID == "bad" && (repaired == nil || !repaired.Load()) {
			return err
		}
		return nil
	})
}

func failureHoldsBackItsKey(t *testing.T, r *rig) {
	var repaired atomic.Bool
	stop := r.handle(r.failing(errBroken, &repaired))
	bad := msg("k", "bad")
	r.deliver(msg("k", "first"), bad, msg("k", "behind"), msg("other", "other"), msg("", "keyless"), bad, msg("k", "behind"), msg("k", "first"))
	letter := r.deadLetter()
	require.Equal(t, []string{"first", "other", "keyless"}, r.effects())
	require.True(t, bad.Equals(letter.Message))
	letter.Message = nil
	require.Equal(t, inbox.DeadLetter{
		ID: letter.ID, Consumer: "inventory", Handler: "reserve", Topic: "orders", Key: "k", EventID: "bad",
		Attempts: 3, Error: "broken", StoredAt: letter.StoredAt, FailedAt: letter.FailedAt, Waiting: 1,
	}, letter)

	want := []string{"first", "other", "keyless", "bad", "behind"}
	for i := range 40 {
		want = append(want, fmt.Sprint(i))
		r.deliver(msg("k", fmt.Sprint(i)))
	}
	// After a restart no live message arrives to set things going.
	stop()
	repaired.Store(true)
	r.handle(r.failing(errBroken, &repaired))
	r.retryAll()
	r.until(inboxEmpty)
	r.deliver(bad, msg("k", "live again"))
	require.Equal(t, append(want, "live again"), r.effects())
}

func TestAFailingMessageHoldsBackItsKeyAloneAndCatchesUpInOrder(t *testing.T) {
	eachDriver(t, failureHoldsBackItsKey)
}

func TestInboxWorksWithoutPreparedStatementsAndUnderAStrictDefaultIsolation(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			failureHoldsBackItsKey(t, newRig(t, testenv.DB(t), onPgxWith(func(cfg *pgx.ConnConfig) {
				cfg.DefaultQueryExecMode = mode
				cfg.RuntimeParams["default_transaction_isolation"] = "serializable"
			})))
		})
	}
}

func TestDiscardingReleasesTheKeyAndDropsARepeat(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var repaired atomic.Bool
		r.handle(r.failing(inbox.Permanent(errBroken), &repaired), func(cfg *middleware.Config) { cfg.Retention = 90 * 24 * time.Hour })
		r.deliver(msg("k", "bad"), msg("k", "behind"))
		letter := r.deadLetter()
		require.Equal(t, 1, letter.Attempts)
		n, err := r.dead.Discard(t.Context(), inbox.Filter{ID: letter.ID})
		require.NoError(t, err)
		require.Equal(t, 1, n)
		r.until(inboxEmpty)
		repaired.Store(true)
		r.deliver(msg("k", "bad"))
		require.Equal(t, []string{"behind"}, r.effects())
		r.until(`expires_at > now() + interval '89 days' FROM {schema}.processed_events WHERE event_id = 'bad'`)
	})
}

func TestAKeylessFailureHoldsNothingBack(t *testing.T) {
	r := pgxRig(t)
	r.handle(r.failing(errBroken, nil))
	r.deliver(msg("", "bad"), msg("", "next"), msg("", "bad"))
	require.Zero(t, r.deadLetter().Waiting)
	require.Equal(t, []string{"next"}, r.effects())
}

func TestAHandlerCanSayWhenToTryAgain(t *testing.T) {
	r := pgxRig(t)
	r.handle(func(ctx context.Context, _ outbox.Tx, _ *message.Message) error {
		return fmt.Errorf("charge: %w", inbox.RetryAfter(time.Duration(middleware.Attempt(ctx))*time.Hour, errBroken))
	})
	r.deliver(msg("k", "a"))
	r.until(`attempts = 1 AND due_at - failed_at = '1 hour' FROM {schema}.inbox`)
	r.Exec(t, `UPDATE {schema}.inbox SET due_at = now(); UPDATE {schema}.inbox_lanes SET due_at = now()`)
	r.until(`attempts = 2 AND due_at - failed_at = '2 hours' FROM {schema}.inbox`)
}

func TestStoredMessagesReturnToTheirOwnHandlerThroughItsMiddleware(t *testing.T) {
	r := pgxRig(t)
	type tenantKey struct{}
	var repaired atomic.Bool
	sources := map[string]source{"one": make(source), "two": make(source), "three": make(source)}
	start := func() func() {
		once := r.once()
		return testenv.RunRouter(r.t, func(router *message.Router) {
			router.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
				return func(m *message.Message) ([]*message.Message, error) {
					m.SetContext(context.WithValue(m.Context(), tenantKey{}, m.Metadata["tenant"]))
					return next(m)
				}
			})
			for name, s := range sources {
				router.AddConsumerHandler(name, "orders", once.Subscriber(s), once.Handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
					if !repaired.Load() {
						return errBroken
					}
					return r.effect(ctx, tx, msg("k", fmt.Sprint(name, " ", m.UUID, " ", ctx.Value(tenantKey{}))))
				}))
			}
		})
	}
	stop := start()
	for _, name := range []string{"one", "two"} {
		m := msg("k", "for-"+name)
		m.Metadata["tenant"] = "acme"
		require.True(t, sources[name].deliver(m))
	}
	r.until(inboxAtRest)
	stop()
	repaired.Store(true)
	start()
	r.retryAll()
	r.until(inboxEmpty)
	require.ElementsMatch(t, []string{"one for-one acme", "two for-two acme"}, r.effects())
}

func TestAFailureIsRecordedWhateverItsBytesAndAfterItsDeadline(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		once := r.once()
		r.serve(once, once.Handle(func(ctx context.Context, tx outbox.Tx, _ *message.Message) error {
			_, err := tx.Exec(ctx, "SELECT pg_sleep(3)")
			return fmt.Errorf("\x00\xff: %w%s", err, make([]byte, 1<<20))
		}), stock.Timeout(300*time.Millisecond))
		odd := msg("\xff\x00", "\xfe\x00")
		odd.Payload, odd.Metadata["\x00"] = nil, "\xff"
		r.deliver(odd)
		letter := r.deadLetter()
		require.Equal(t, 3, letter.Attempts)
		require.Contains(t, letter.Error, "\uFFFD\uFFFD: ")
		require.True(t, odd.Equals(letter.Message))
		require.Nil(t, letter.Message.Payload)
	})
}

func TestShutdownIsNotAnAttempt(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		poisoned := &sink{}
		poison, err := stock.PoisonQueue(poisoned, "poison")
		require.NoError(t, err)
		running := make(chan struct{})
		interrupt := func(begin func()) {
			once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
			stop := r.serve(once, once.Handle(r.effectThen(func(ctx context.Context, _ *message.Message) error {
				running <- struct{}{}
				<-ctx.Done()
				return errors.New("gave up, without saying why")
			})), poison)
			begin()
			<-running
			stop()
		}
		acked := make(chan bool)
		interrupt(func() { go func() { acked <- r.source.deliver(msg("k", "bad")) }() })
		require.False(t, <-acked, "the broker must deliver it again")
		require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.inbox`))

		stop := r.handle(r.failing(inbox.Permanent(errBroken), nil))
		r.deliver(msg("k", "bad"))
		stop()
		interrupt(r.retryAll)
		r.until(`attempts = 0 AND m.due_at IS NOT NULL AND holder IS NULL AND crashes = 0 FROM {schema}.inbox m, {schema}.inbox_lanes`)
		r.handle(r.effect)
		r.until(inboxEmpty)
		require.Equal(t, []string{"bad"}, r.effects())
		require.Zero(t, poisoned.taken.Load())
	})
}

func TestADatabaseOutageIsNotAnAttempt(t *testing.T) {
	t.Parallel()
	db, server := testenv.PrivateDB(t)
	running, stopped, acked := make(chan struct{}), make(chan struct{}), make(chan bool)
	var rigs []*rig
	for name, d := range drivers {
		db.Exec(t, `DROP TABLE IF EXISTS {schema}.effects`)
		r := newRig(t, db, d)
		rigs = append(rigs, r)
		var interrupted atomic.Bool
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			if !interrupted.Swap(true) {
				running <- struct{}{}
				<-stopped
			}
			return r.effect(ctx, tx, m)
		}, func(cfg *middleware.Config) { cfg.Consumer, cfg.Inbox.MaxAttempts = name, 1 })
	}
	for _, r := range rigs {
		go func() { acked <- r.source.deliver(msg("k", "in flight")) }()
		<-running
	}
	require.NoError(t, server.Stop(t.Context()))
	close(stopped)
	for _, r := range rigs {
		go func() { acked <- r.source.deliver(msg("other", "during")) }()
	}
	require.NoError(t, server.Start(t.Context()))
	for range 2 * len(rigs) {
		require.True(t, <-acked)
	}
	db.Pool.Reset()
	require.Len(t, rigs[0].effects(), 2*len(rigs))
	require.Zero(t, db.Int(t, `SELECT count(*) FROM {schema}.inbox`))
}

func TestAMessageThatAlwaysBreaksItsConnectionEndsAsADeadLetter(t *testing.T) {
	r := pgxRig(t)
	r.handle(func(ctx context.Context, tx outbox.Tx, _ *message.Message) error {
		_, err := tx.Exec(ctx, "SELECT pg_terminate_backend(pg_backend_pid())")
		return err
	}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.deliver(msg("k", "a"))
	require.Contains(t, r.deadLetter().Error, "57P01")
}

func TestStoreFirstMessagesGetOneEffectAndRecordedErrors(t *testing.T) {
	r := pgxRig(t)
	cfg := inbox.Config{Consumer: "inventory", Schema: r.Schema, Logger: testenv.Logger(t)}
	publisher, err := inbox.NewPublisher(r.Pool, cfg)
	require.NoError(t, err)
	subscriber, err := inbox.NewSubscriber(r.Pool, cfg)
	require.NoError(t, err)
	var repaired atomic.Bool
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("apply", "webhooks", subscriber, r.once().Handle(r.failing(inbox.Permanent(errBroken), &repaired)))
	})
	require.NoError(t, publisher.Publish("webhooks", msg("k", "a"), msg("k", "bad"), msg("k", "a"), msg("k", "b")))
	require.Equal(t, "broken", r.deadLetter().Error)
	repaired.Store(true)
	r.retryAll()
	r.until(inboxEmpty)
	require.Equal(t, []string{"a", "bad", "b"}, r.effects())
}

func dated(m *message.Message, age time.Duration) *message.Message {
	m.Metadata[millrace.MetaTime] = time.Now().Add(-age).UTC().Format(millrace.TimeLayout)
	return m
}

func TestARepeatAfterItsClaimIsPrunedHasNoSecondEffect(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		const month = 30 * 24 * time.Hour
		var repaired atomic.Bool
		stop := r.handle(r.failing(errBroken, &repaired))
		old := dated(msg("k", "old"), month)
		r.deliver(dated(msg("stored", "bad"), 2*month), dated(msg("stored", "behind"), 2*month), old)
		r.until(inboxAtRest)
		stop()
		r.Exec(t, `UPDATE {schema}.processed_events SET expires_at = now()`)

		repaired.Store(true)
		r.handle(r.failing(errBroken, &repaired))
		r.deliver(msg("other", "new"))
		r.until(`array_agg(event_id) = '{new}' FROM {schema}.processed_events`)
		r.retryAll()
		r.until(inboxEmpty)
		r.deliver(old, dated(msg("other", "late but newer"), month-time.Minute))
		require.Contains(t, r.deadLetter().Error, "may have been handled before")
		require.Equal(t, []string{"old", "new", "bad", "behind", "late but newer"}, r.effects())

		r.retryAll() // a person says that it is new
		r.until(inboxEmpty)
		require.Len(t, r.effects(), 6)
	})
}
