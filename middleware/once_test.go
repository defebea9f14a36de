package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

func TestARepeatIsAckedWithoutRunningTheHandler(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var runs atomic.Int64
		r.handle(r.effectThen(func(context.Context, *message.Message) error { runs.Add(1); return nil }))
		r.deliver(msg("k", "a"), msg("k", "a"), msg("k", "b"), msg("k", "a"))
		require.Equal(t, []string{"a", "b"}, r.effects())
		require.EqualValues(t, 2, runs.Load())
		require.Equal(t, []string{"inventory reserve a", "inventory reserve b"},
			r.strings(`SELECT concat_ws(' ', consumer, handler, event_id) FROM {schema}.processed_events ORDER BY 1`))
		require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.inbox_seq_seq WHERE is_called`), "the inbox was written to")
	})
}

func TestConcurrentDeliveriesHaveOneEffectAtEveryIsolation(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, " Serializable"} {
			var deliveries, looked sync.WaitGroup
			looked.Add(4)
			for range 4 {
				instance := r.once(func(cfg *middleware.Config) { cfg.Isolation = level })
				// Each instance has found the event to be new before any claims it.
				meet := sync.OnceFunc(func() { looked.Done(); looked.Wait() })
				h := instance.HandleLazy(func(ctx context.Context, begin func() (outbox.Tx, error), m *message.Message) error {
					meet()
					if tx, err := begin(); err == nil && r.effect(ctx, tx, m) == nil {
						r.until(`count(*) = 3 FROM pg_stat_activity WHERE pg_blocking_pids(pid) <> '{}' AND strpos(query, '{schema}.processed_events') > 0`)
					}
					return nil // a loser that hides its error still commits nothing
				})
				deliveries.Go(func() { assert.NoError(t, h(msg("k", string(level)))) })
			}
			deliveries.Wait()
		}
		require.Len(t, r.effects(), 3)
	})
}

func TestCopiesInOneProcessRunTheHandlerOnce(t *testing.T) {
	r := pgxRig(t)
	var runs atomic.Int64
	var arrived, deliveries sync.WaitGroup
	arrived.Add(8)
	once := r.once()
	r.serve(once, once.Handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		runs.Add(1)
		arrived.Wait()
		return r.effect(ctx, tx, m)
	}), func(next message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			arrived.Done()
			return next(m)
		}
	})
	for range 8 {
		deliveries.Go(func() { assert.True(t, r.source.deliver(msg("k", "a"))) })
	}
	deliveries.Wait()
	require.EqualValues(t, 1, runs.Load())
}

func TestTwoHandlersOfOneEventBothRun(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		inventory, billing := r.once(), r.once(func(cfg *middleware.Config) { cfg.Consumer = "billing" })
		second, third := make(source), make(source)
		var keys sync.Map
		h := r.effectThen(func(ctx context.Context, _ *message.Message) error {
			keys.Store(millrace.IdempotencyKey(ctx), true)
			return nil
		})
		shared := inventory.Handle(h)
		testenv.RunRouter(r.t, func(router *message.Router) {
			router.AddConsumerHandler("reserve", "orders", inventory.Subscriber(r.source), shared)
			router.AddConsumerHandler("forecast", "orders", inventory.Subscriber(second), shared)
		})
		testenv.RunRouter(r.t, func(router *message.Router) {
			router.AddConsumerHandler("reserve", "orders", billing.Subscriber(third), billing.Handle(h))
		})
		for _, s := range []source{r.source, second, third, third, second, r.source} {
			require.True(t, s.deliver(msg("k", "a")))
		}
		require.Len(t, r.effects(), 3)
		count := 0
		keys.Range(func(any, any) bool { count++; return true })
		require.Equal(t, 3, count, "each has an idempotency key of its own")
	})
}

func TestAMessageWithoutAnIDIsRefusedUntilAnExtractorFindsOne(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		foreign := func(id string, offset int) *message.Message {
			m := msg("k", "")
			m.Metadata["id"], m.Metadata[millrace.MetaPosition] = id, fmt.Sprint("orders/0/", offset)
			return m
		}
		err := r.once(noInbox).Handle(r.effect)(foreign("a", 1))
		require.ErrorIs(t, err, dedup.ErrNoID)
		require.ErrorContains(t, err, "dedup.FromHeader, dedup.FromJSON, dedup.FromPosition")

		stop := r.handle(r.effect)
		first := foreign("a", 1)
		r.deliver(first, first, foreign("b", 2), foreign("a", 3))
		r.until(`count(*) = 3 AND bool_and(event_id LIKE 'orders/0/_@%' AND due_at IS NULL) FROM {schema}.inbox`)
		require.Empty(t, r.effects())
		stop()

		r.handle(r.effect, func(cfg *middleware.Config) { cfg.ID = dedup.FromHeader("id") })
		r.retryAll()
		r.until(inboxEmpty)
		require.Len(t, r.effects(), 2)
	})
}

func TestAnyBytesServeAsAnID(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		runs := 0
		h := r.once().Handle(func(context.Context, outbox.Tx, *message.Message) error { runs++; return nil })
		long := strings.Repeat("x", 10_000)
		for range 2 {
			for _, id := range []string{"\xff", "\xfe", "a\x00", "a", long + "1", long + "2", "'; --"} {
				require.NoError(t, h(msg("k", id)))
			}
		}
		require.Equal(t, 7, runs)
	})
}

func TestReturnedMessagesCommitWithTheChange(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		once := r.once()
		testenv.RunRouter(r.t, func(router *message.Router) {
			router.AddMiddleware(once.Middleware)
			router.AddHandler("reserve", "orders", once.Subscriber(r.source), "stock", failingPublisher{}, once.Handler(
				func(ctx context.Context, tx outbox.Tx, m *message.Message) ([]*message.Message, error) {
					out := msg("k", m.UUID+" reserved")
					if m.UUID == "too large" {
						out.Payload = make([]byte, 1<<20)
					}
					return []*message.Message{out, msg("k", m.UUID+" counted")}, r.effect(ctx, tx, m)
				}))
		})
		a := msg("k", "a")
		a.Metadata[millrace.MetaCorrelationID] = "checkout-1"
		r.deliver(a, a, msg("k", "too large"))
		require.Contains(t, r.deadLetter().Error, "over the limit")
		require.Equal(t, []string{"a"}, r.effects())
		require.Equal(t, []string{"stock k a reserved checkout-1 a", "stock k a counted checkout-1 a"}, r.strings(
			`SELECT concat_ws(' ', topic, key, id, headers->>'correlation_id', headers->>'causation_id') FROM {schema}.outbox_pending ORDER BY seq`))
	})
}

type failingPublisher struct{}

func (failingPublisher) Publish(string, ...*message.Message) error { return errBroken }
func (failingPublisher) Close() error                              { return nil }

func TestNothingOfAFailedAttemptSurvivesIntoTheNext(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var seen, keys []string
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			seen = append(seen, fmt.Sprint(middleware.Attempt(ctx), " ", string(m.Payload), m.Metadata["stain"]))
			keys = append(keys, millrace.IdempotencyKey(ctx))
			err := errors.Join(r.effect(ctx, tx, m), outbox.Writer{Schema: r.Schema}.Add(ctx, tx, outbox.Event{Topic: "stock"}))
			m.Payload[0], m.Metadata["stain"] = 'X', "!"
			switch middleware.Attempt(ctx) {
			case 1:
				return errBroken
			case 2:
				panic("broken")
			case 3:
				m.Nack()
			case 4:
				_, _ = tx.Exec(ctx, "SELECT 1/0")
			}
			return err
		}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 5 })
		r.deliver(msg("k", "a"))
		r.until(inboxEmpty)
		require.Equal(t, []string{"a"}, r.effects())
		require.EqualValues(t, 1, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))
		require.Equal(t, []string{"1 payload of a", "2 payload of a", "3 payload of a", "4 payload of a", "5 payload of a"}, seen)
		require.Equal(t, keys[1:], keys[:4])
	})
}

func TestADeadlockIsRetriedAndIsNotAnAttempt(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		r.Exec(t, `CREATE TABLE {schema}.stock AS SELECT unnest('{a,b}'::text[]) AS id, 0 AS n`)
		var runs atomic.Int64
		var bothLocked sync.WaitGroup
		bothLocked.Add(2)
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			if _, err := tx.Exec(ctx, r.SQL(`UPDATE {schema}.stock SET n = n + 1 WHERE id = $1`), m.UUID); err != nil {
				return err
			}
			if runs.Add(1) <= 2 {
				bothLocked.Done()
				bothLocked.Wait()
			}
			_, err := tx.Exec(ctx, r.SQL(`UPDATE {schema}.stock SET n = n + 1 WHERE id <> $1`), m.UUID)
			return err
		}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
		var deliveries sync.WaitGroup
		for _, id := range []string{"a", "b"} {
			deliveries.Go(func() { assert.True(t, r.source.deliver(msg(id, id))) })
		}
		deliveries.Wait()
		require.GreaterOrEqual(t, runs.Load(), int64(3))
		require.EqualValues(t, 4, r.Int(t, `SELECT sum(n) FROM {schema}.stock`))
	})
}

func TestErrorsAreToldApartBySQLState(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		raise := func(state string, times int) (runs int, err error) {
			err = r.once().Handle(func(ctx context.Context, tx outbox.Tx, _ *message.Message) error {
				if runs++; runs > times {
					return nil
				}
				_, err := tx.Exec(ctx, `DO $$ BEGIN RAISE 'deadlock detected' USING ERRCODE = '`+state+`'; END $$`)
				return fmt.Errorf("reserve: %w", err)
			})(msg("k", state))
			return runs, err
		}
		for _, state := range []string{"40001", "40P01", "57P01", "25006"} {
			runs, err := raise(state, 2)
			require.NoError(t, err, state)
			require.Equal(t, 3, runs, state)
		}
		// The handler's own unique violation is neither a repeat nor an outage.
		runs, err := raise("23505", 2)
		require.Error(t, err)
		require.Equal(t, 1, runs)
	})
}

func TestTheHandlerCannotEndOrOutliveItsTransaction(t *testing.T) {
	r := pgxRig(t)
	once, err := middleware.New(r.Pool, middleware.Config{Consumer: "inventory", Schema: r.Schema})
	require.NoError(t, err)
	var kept pgx.Tx
	require.NoError(t, once.Handle(func(ctx context.Context, tx pgx.Tx, m *message.Message) error {
		kept = tx
		require.ErrorContains(t, tx.Commit(ctx), "do not end it yourself")
		require.ErrorContains(t, tx.Rollback(ctx), "do not end it yourself")
		require.ErrorIs(t, pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			return errors.Join(r.effect(ctx, savepoint, msg("k", "undone")), errBroken)
		}), errBroken)
		objects := tx.LargeObjects()
		oid, err := objects.Create(ctx, 0)
		require.NoError(t, err)
		require.NoError(t, objects.Unlink(ctx, oid))
		_, err = tx.CopyFrom(ctx, pgx.Identifier{r.Schema, "effects"}, []string{"id"}, pgx.CopyFromRows([][]any{{m.UUID}}))
		return err
	})(msg("k", "a")))
	require.Equal(t, []string{"a"}, r.effects())

	_, err = kept.Exec(t.Context(), "SELECT 1")
	require.ErrorIs(t, err, pgx.ErrTxClosed)
	require.ErrorIs(t, kept.QueryRow(t.Context(), "SELECT 1").Scan(), pgx.ErrTxClosed)
	require.ErrorIs(t, kept.SendBatch(t.Context(), &pgx.Batch{}).Close(), pgx.ErrTxClosed)
}

// roundTrips counts what pgx sends and waits for.
type roundTrips struct {
	atomic.Int64
	// everything: it counts not only those made for a message.
	everything bool
	// polls counts those that ask what the inbox has due, and lookUps those that ask about messages.
	polls, lookUps atomic.Int64
}

type countedKey struct{}

func (c *roundTrips) count(ctx context.Context) context.Context {
	if c.everything || ctx.Value(countedKey{}) != nil {
		c.Add(1)
	}
	return ctx
}

func (c *roundTrips) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return c.count(ctx)
}

func (c *roundTrips) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		if strings.Contains(query.SQL, "WITH RECURSIVE hop") {
			c.polls.Add(1)
		}
		if strings.Contains(query.SQL, ".look_up(") {
			c.lookUps.Add(1)
		}
	}
	return c.count(ctx)
}
func (*roundTrips) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*roundTrips) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*roundTrips) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)     {}

func TestAMessageCostsOneRoundTripBesidesTheHandlersAndTheLookUp(t *testing.T) {
	r := pgxRig(t)
	var trips roundTrips
	r.driver = onPgxWith(func(cfg *pgx.ConnConfig) { cfg.Tracer = &trips })
	once := r.once()
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddMiddleware(func(next message.HandlerFunc) message.HandlerFunc {
			return func(m *message.Message) ([]*message.Message, error) {
				m.SetContext(context.WithValue(m.Context(), countedKey{}, true))
				return next(m)
			}
		}, once.Middleware)
		router.AddHandler("reserve", "orders", once.Subscriber(r.source), "stock", failingPublisher{}, once.Handler(
			func(ctx context.Context, tx outbox.Tx, m *message.Message) ([]*message.Message, error) {
				return []*message.Message{m}, r.effect(ctx, tx, m)
			}))
	})
	for i := range 100 { // past the messages that a new process takes care over
		r.deliver(msg("k", fmt.Sprint(i)))
	}
	trips.Store(0)
	r.deliver(msg("k", "a"))
	require.EqualValues(t, 2, trips.Load())
	require.EqualValues(t, 101, r.Int(t, `SELECT count(*) FROM {schema}.outbox`))
	require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.inbox_probation`))
}

func TestMistakesInSetUpAreNamed(t *testing.T) {
	r := pgxRig(t)
	for want, cfg := range map[string]middleware.Config{
		"set Consumer":               {Consumer: " "},
		"schema name":                {Consumer: "c", Schema: "a b"},
		"Retention is 14ns":          {Consumer: "c", Retention: 14},
		"TimeLimit is 30ns":          {Consumer: "c", TimeLimit: 30},
		"over half of the Retention": {Consumer: "c", TimeLimit: time.Hour, Retention: time.Hour},
		"MinBackoff is 200ns":        {Consumer: "c", Inbox: inbox.Policy{MinBackoff: 200}},
		"Isolation is":               {Consumer: "c", Isolation: "serializable; DROP"},
		"above its MaxBackoff":       {Consumer: "c", Inbox: inbox.Policy{MinBackoff: 2 * time.Second, MaxBackoff: time.Second}},
	} {
		_, err := middleware.New(r.Pool, cfg)
		require.ErrorContains(t, err, want)
	}

	var logged strings.Builder
	once := r.once(func(cfg *middleware.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil)) })
	errs := make(chan error, 1)
	testenv.RunRouter(r.t, func(router *message.Router) {
		h := once.Handle(r.effect)
		router.AddConsumerHandler("reserve", "orders", r.source, func(m *message.Message) error {
			err := h(m)
			errs <- err
			return err
		})
	})
	require.False(t, r.source.deliver(msg("k", "a")))
	require.ErrorContains(t, <-errs, "give the router once.Subscriber(sub)")
	require.Contains(t, logged.String(), "give the router once.Subscriber(sub)")

	_, err := once.Handler(nil)(msg("k", "a"))
	require.ErrorContains(t, err, "add the consumer's Middleware")

	other := r.once(func(cfg *middleware.Config) { cfg.Consumer = "other" })
	_, err = other.Middleware(once.Middleware(message.PassthroughHandler))(msg("k", "a"))
	require.ErrorContains(t, err, "wrap it once")

	unmigrated := r.once(func(cfg *middleware.Config) { cfg.Schema = testenv.Name(t) })
	_, err = unmigrated.Subscriber(r.source).Subscribe(t.Context(), "orders")
	require.ErrorContains(t, err, "millrace migrate")
	require.ErrorContains(t, unmigrated.Handle(r.effect)(msg("k", "a")), "millrace migrate")
}
