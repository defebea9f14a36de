package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/outbox"
)

// consumeBacklog puts messages on a topic of one partition, and runs a handler on it.
func (r *rig) consumeBacklog(once consumer, h message.NoPublishHandlerFunc, concurrency int, backlog []*message.Message) {
	r.consumeFrom(kafkaSubscriber(r.t, concurrency), once, h, backlog)
}

func kafkaSubscriber(t *testing.T, concurrency int) message.Subscriber {
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: testenv.Brokers(t), Group: testenv.Name(t), Concurrency: concurrency, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	return sub
}

func saramaSubscriber(t *testing.T) message.Subscriber {
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: testenv.Brokers(t), Group: testenv.Name(t)})
	require.NoError(t, err)
	return sub
}

// consumeFrom is consumeBacklog on any subscriber.
func (r *rig) consumeFrom(sub message.Subscriber, once consumer, h message.NoPublishHandlerFunc, backlog []*message.Message) {
	t := r.t
	topic := testenv.Topic(t, 1)
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(t)})
	require.NoError(t, err)
	defer publisher.Close()
	require.NoError(t, publisher.Publish(topic, backlog...))
	testenv.RunRouter(r.t, func(router *message.Router) { router.AddConsumerHandler("reserve", topic, once.Subscriber(sub), h) })
}

// overKeys returns messages numbered from 0, in turn over so many keys, or with no key.
func overKeys(messages, keys int) (msgs []*message.Message) {
	for i := range messages {
		key := ""
		if keys > 0 {
			key = fmt.Sprint("key", i%keys)
		}
		msgs = append(msgs, msg(key, fmt.Sprint(i)))
	}
	return msgs
}

// awaitInOrder waits for the effects of messages from overKeys, and checks each key's order.
func (r *rig) awaitInOrder(messages int) {
	r.t.Helper()
	r.until(fmt.Sprintf(`count(*) = %d FROM {schema}.effects`, messages))
	require.Zero(r.t, r.Int(r.t, `SELECT count(*) FROM (
		SELECT id::int, lag(id::int) OVER (PARTITION BY key ORDER BY n) AS before FROM {schema}.effects) e WHERE before >= id`))
}

// eachKind runs a test on each way of grouping messages into transactions.
func eachKind(t *testing.T, test func(t *testing.T, r *rig, wrap func(consumer, handler) message.NoPublishHandlerFunc)) {
	t.Parallel()
	for name, wrap := range map[string]func(consumer, handler) message.NoPublishHandlerFunc{
		"alone":  func(c consumer, h handler) message.NoPublishHandlerFunc { return c.Handle(h) },
		"shared": func(c consumer, h handler) message.NoPublishHandlerFunc { return c.Handle(h, middleware.Shared()) },
		"batch": func(c consumer, h handler) message.NoPublishHandlerFunc {
			return c.HandleBatch(middleware.BatchConfig{Size: 50}, each(h))
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, pgxRig(t), wrap) })
	}
}

func TestAnOutageOfWhatAHandlerCallsSpendsNoAttemptsAndHealsInOrder(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig, wrap func(consumer, handler) message.NoPublishHandlerFunc) {
		const messages = 1000
		var log logBuffer
		var calls atomic.Int64
		var up atomic.Bool
		once := r.once(log.use, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 15 })
		r.consumeBacklog(once, wrap(once, func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			if !up.Load() {
				calls.Add(1)
				return errors.New("503")
			}
			return r.effect(ctx, tx, m)
		}), 40, overKeys(messages, 100))
		log.await(t, "handler fails for every key")
		// Without the breaker, this many calls would make dead letters.
		require.Eventually(t, func() bool { return calls.Load() > 200 }, patience, 5*time.Millisecond)
		require.LessOrEqual(t, r.Int(t, `SELECT count(*) FROM {schema}.inbox WHERE attempts > 0`), int64(10))
		require.Less(t, r.Int(t, `SELECT count(*) FROM {schema}.inbox`), int64(messages*3/4))
		up.Store(true)
		r.awaitInOrder(messages)
	})
}

func TestAnOutageOfAnotherDatabaseOpensTheBreaker(t *testing.T) {
	r := pgxRig(t)
	const keys = 20
	var log logBuffer
	var up atomic.Bool
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if !up.Load() {
			return &pgconn.PgError{Code: pgerrcode.CannotConnectNow}
		}
		return r.effect(ctx, tx, m)
	}, log.use, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 2 })
	r.deliverEach(numbered("", keys)...)()
	require.True(t, log.has("handler fails for every key"))
	up.Store(true)
	r.awaitInOrder(keys)
}

func TestARunOfBadMessagesDoesNotStopTheGoodOnesBehindIt(t *testing.T) {
	eachKind(t, func(t *testing.T, r *rig, wrap func(consumer, handler) message.NoPublishHandlerFunc) {
		var backlog []*message.Message
		for _, id := range slices.Concat(numbered("bad", 100), numbered("good", 200)) {
			backlog = append(backlog, msg(id, id))
		}
		once := r.once(func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 2 })
		r.consumeBacklog(once, wrap(once, r.effectThen(func(_ context.Context, m *message.Message) error {
			if strings.HasPrefix(m.UUID, "bad") {
				return errBroken
			}
			return nil
		})), 20, backlog)
		r.until(`count(*) = 200 FROM {schema}.effects`)
	})
}

func TestPermanentErrorsAreNoOutage(t *testing.T) {
	r := pgxRig(t)
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if m.UUID == "passing" {
			return errBroken
		}
		return outbox.Writer{Schema: r.Schema}.Add(ctx, tx, outbox.Event{})
	})
	r.deliverEach(numbered("", 30)...)()
	r.deliver(msg("k", "passing"))
	r.until(`count(*) FILTER (WHERE attempts = 1) = 30 AND count(*) FILTER (WHERE attempts = 3) = 1 FROM {schema}.inbox WHERE due_at IS NULL`)
}

func TestSnoozingIsNotAnAttempt(t *testing.T) {
	r := pgxRig(t)
	var calls atomic.Int64
	r.handle(r.effectThen(func(ctx context.Context, m *message.Message) error {
		if m.UUID == "a" && calls.Add(1) <= 20 && middleware.Attempt(ctx) == 1 {
			return fmt.Errorf("charge: %w", inbox.Snooze(time.Millisecond, nil))
		}
		return nil
	}))
	r.deliver(msg("k", "a"), msg("k", "b"))
	r.until(inboxEmpty)
	require.Equal(t, []string{"a", "b"}, r.effects())
	require.EqualValues(t, 21, calls.Load())
}

func TestPastTheInboxsBoundThePartitionWaits(t *testing.T) {
	r := pgxRig(t)
	var log logBuffer
	var repaired atomic.Bool
	once := r.once(log.use, func(cfg *middleware.Config) { cfg.Inbox.MaxStored = 20 })
	r.consumeBacklog(once, once.Handle(r.effectThen(func(_ context.Context, m *message.Message) error {
		if m.UUID == "0" && !repaired.Load() {
			return inbox.Permanent(errBroken)
		}
		return nil
	})), 0, overKeys(200, 2))
	log.await(t, "inbox is full")
	r.until(`count(*) = 100 FROM {schema}.effects`)
	require.EqualValues(t, 20, r.Int(t, `SELECT count(*) FROM {schema}.inbox`))
	repaired.Store(true)
	r.retryAll()
	r.awaitInOrder(200)
}

func TestSharedAndBatchHandlersTakeRunsOfOneKeyInOrder(t *testing.T) {
	t.Parallel()
	const messages = 1500
	for name, keys := range map[string]int{"one key": 1, "no keys": 0} {
		for _, batch := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", batch ", batch), func(t *testing.T) {
				r := pgxRig(t)
				r.Exec(t, `ALTER TABLE {schema}.effects ADD transaction xid8 DEFAULT pg_current_xact_id()`)
				// After this failure, the rest of the key comes by way of the inbox.
				fn := r.effectThen(func(_ context.Context, m *message.Message) error {
					if keys > 0 && m.UUID == "500" && middleware.Attempt(m.Context()) < 3 {
						return errBroken
					}
					return nil
				})
				once := r.once()
				h := once.Handle(fn, middleware.Shared())
				if batch {
					h = once.HandleBatch(middleware.BatchConfig{}, each(fn))
				}
				backlog := overKeys(messages, keys)
				r.consumeBacklog(once, h, 0, slices.Insert(backlog, 100, backlog[90:100]...))
				r.awaitInOrder(messages)
				require.Less(t, r.Int(t, `SELECT count(DISTINCT transaction) FROM {schema}.effects`), int64(messages/4))
			})
		}
	}
}

func TestABusyKeySharesItsLookUpsAndStillMeetsItsRepeatsAndFailures(t *testing.T) {
	t.Parallel()
	const messages = 400
	for name, keys := range map[string]int{"one key": 1, "no keys": 0, "a partition on watermill-kafka": 3} {
		t.Run(name, func(t *testing.T) {
			r := pgxRig(t)
			sub := kafkaSubscriber(t, 0)
			if keys > 1 {
				sub = saramaSubscriber(t)
			}
			var trips roundTrips
			r.driver = onPgxWith(func(cfg *pgx.ConnConfig) { cfg.Tracer = &trips })
			var runs atomic.Int64
			once, backlog := r.once(), overKeys(messages, keys)
			r.consumeFrom(sub, once, once.Handle(r.effectThen(func(ctx context.Context, m *message.Message) error {
				if keys > 0 && m.UUID == "390" && middleware.Attempt(ctx) < 3 {
					return errBroken
				}
				runs.Add(1)
				return nil
			})), slices.Insert(backlog, 100, backlog[3], backlog[98], backlog[99]))
			r.awaitInOrder(messages)
			require.EqualValues(t, messages, runs.Load())
			require.Less(t, trips.lookUps.Load(), int64(messages/4))
		})
	}
}

func TestAPartitionsLookUpSeesWhichOfItsKeysAreHeld(t *testing.T) {
	r := pgxRig(t)
	once := r.once()
	// The last message is far enough behind the dead letter to be looked up ahead of its turn.
	backlog := slices.Concat([]*message.Message{msg("held", "dead")}, overKeys(10, 2), []*message.Message{msg("held", "behind")})
	r.consumeFrom(saramaSubscriber(t), once, once.Handle(r.effectThen(func(_ context.Context, m *message.Message) error {
		if m.UUID == "dead" {
			return inbox.Permanent(errBroken)
		}
		return nil
	})), backlog)
	r.until(`count(*) = 2 FROM {schema}.inbox`)
	r.awaitInOrder(10)
}

func TestEventsThatAreIgnoredDoNotHideAnOutage(t *testing.T) {
	r := pgxRig(t)
	var log logBuffer
	var up atomic.Bool
	charge := typed.Define[struct{}]("charge", 0)
	handle, err := typed.Handler(typed.Config{IgnoreUnknown: true}, typed.On(charge, func(ctx context.Context, tx outbox.Tx, _ struct{}) error {
		if !up.Load() {
			return errors.New("503")
		}
		return r.effect(ctx, tx, msg("k", "charged"))
	}))
	require.NoError(t, err)
	r.handle(handle, log.use, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	for i, id := range numbered("", 60) {
		m := derived(msg(id, id), id, "{}")
		m.Metadata[millrace.MetaType] = []string{"charge", "other"}[i%2]
		r.deliver(m)
	}
	log.await(t, "handler fails for every key")
	up.Store(true)
	// The failures before the breaker opened were the only attempts.
	r.until(`count(*) = 21 FROM {schema}.effects`)
}
