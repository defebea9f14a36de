package inbox_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func open(t *testing.T, db testenv.Database, consumer string, maxAttempts int) (*inbox.Publisher, *inbox.Subscriber) {
	cfg := inbox.Config{
		Consumer: consumer, Schema: db.Schema, Logger: testenv.Logger(t),
		Policy: inbox.Policy{MaxAttempts: maxAttempts, MaxBackoff: time.Millisecond},
	}
	publisher, err := inbox.NewPublisher(db.Pool, cfg)
	require.NoError(t, err)
	subscriber, err := inbox.NewSubscriber(db.Pool, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = subscriber.Close() })
	return publisher, subscriber
}

// oneKey gives every message the same key, as Watermill's suite expects order.
type oneKey struct{ message.Publisher }

func (p oneKey) Publish(topic string, msgs ...*message.Message) error {
	keyed := make([]*message.Message, len(msgs))
	for i, m := range msgs {
		keyed[i] = m.Copy()
		keyed[i].Metadata[millrace.MetaKey] = "k"
	}
	return p.Publisher.Publish(topic, keyed...)
}

func TestWatermillsPubSubSuite(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	tests.TestPubSub(t, tests.Features{Persistent: true, GuaranteedOrder: true, ForceShort: true},
		func(t *testing.T) (message.Publisher, message.Subscriber) {
			publisher, subscriber := open(t, db, "suite", 1000)
			return oneKey{publisher}, subscriber
		}, nil)
}

func msg(key, id string) *message.Message {
	m := message.NewMessage(id, []byte(id))
	m.Metadata[millrace.MetaKey] = key
	return m
}

func until(t *testing.T, db testenv.Database, count string, want int64) {
	t.Helper()
	require.Eventually(t, func() bool { return db.Int(t, count) == want }, 30*time.Second, 10*time.Millisecond, count)
}

const stored = `SELECT count(*) FROM {schema}.inbox`

func TestRepeatsAreDroppedAsTheyComeIn(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	publisher, subscriber := open(t, db, "shop", 1)
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() { assert.NoError(t, publisher.Publish("webhooks", msg("k", "a"), msg("k", "a"))) })
	}
	senders.Wait()
	require.NoError(t, publisher.Publish("elsewhere", msg("k", "a")))
	require.EqualValues(t, 2, db.Int(t, stored))

	messages, err := subscriber.Subscribe(t.Context(), "webhooks")
	require.NoError(t, err)
	testenv.Await(t, messages).Ack()
	until(t, db, stored, 1)
	require.NoError(t, publisher.Publish("webhooks", msg("k", "a")))
	require.EqualValues(t, 1, db.Int(t, stored), "a repeat of a handled message was stored")
	require.Zero(t, db.Int(t, `SELECT count(*) FROM {schema}.processed_events WHERE expires_at IS NULL`))
}

func TestPublishRefusesWhatItCannotKeep(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	publisher, _ := open(t, db, "shop", 1)
	require.NoError(t, publisher.Publish("webhooks"))
	require.ErrorIs(t, publisher.Publish("webhooks", msg("k", "a"), msg("k", "")), dedup.ErrNoID)
	require.ErrorContains(t, publisher.Publish("webhooks", message.NewMessage("a", make([]byte, 64<<20))), "over the limit")
	require.ErrorContains(t, publisher.Publish("", msg("k", "a")), "no topic")
	require.Zero(t, db.Int(t, stored))
}

func TestInstancesShareKeysAndKeepEachInOrderWhileMoreArrive(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	const keys, each = 6, 80
	var (
		mu       sync.Mutex
		got      = map[string][]string{}
		inFlight = map[string]bool{}
		publish  sync.WaitGroup
	)
	for range 3 {
		_, subscriber := open(t, db, "shop", 1)
		messages, err := subscriber.Subscribe(t.Context(), "webhooks")
		require.NoError(t, err)
		go func() {
			for m := range messages {
				key := millrace.Key(m)
				mu.Lock()
				assert.False(t, inFlight[key], "two messages of %s at once", key)
				inFlight[key], got[key] = true, append(got[key], m.UUID)
				mu.Unlock()
				go func() {
					mu.Lock()
					defer mu.Unlock()
					inFlight[key] = false
					m.Ack()
				}()
			}
		}()
	}
	publisher, _ := open(t, db, "shop", 1)
	want := map[string][]string{}
	for k := range keys {
		key, ids := fmt.Sprint("key", k), make([]string, each)
		for i := range ids {
			ids[i] = fmt.Sprint(key, "/", i)
		}
		want[key] = ids
		publish.Go(func() {
			for _, id := range ids {
				assert.NoError(t, publisher.Publish("webhooks", msg(key, id)))
			}
		})
	}
	publish.Wait()
	until(t, db, `SELECT (SELECT count(*) FROM {schema}.inbox_lanes) + count(*) FROM {schema}.inbox`, 0)
	mu.Lock()
	defer mu.Unlock()
	require.Equal(t, want, got)
}

func TestDeadLettersAreFoundAndRepairedByFilter(t *testing.T) {
	t.Parallel()
	db, ctx := testenv.DB(t), t.Context()
	dead, err := inbox.NewStore(db.Pool, db.Schema)
	require.NoError(t, err)
	for consumer, count := range map[string]int{"shop": 1100, "bank": 2} {
		publisher, subscriber := open(t, db, consumer, 1)
		var msgs []*message.Message
		for i := range count {
			msgs = append(msgs, msg(fmt.Sprint("key", i), fmt.Sprint(consumer, i)))
		}
		require.NoError(t, publisher.Publish("webhooks", append(msgs, msg("key0", consumer+" behind"))...))
		messages, err := subscriber.Subscribe(ctx, "webhooks")
		require.NoError(t, err)
		for range count {
			testenv.Await(t, messages).Nack()
		}
		until(t, db, stored+` WHERE due_at IS NULL AND consumer = '`+consumer+`'`, int64(count))
		require.NoError(t, subscriber.Close())
	}
	list := func(filter inbox.Filter) (ids []string) {
		for page := (inbox.Page{Limit: 400}); ; {
			letters, err := dead.List(ctx, filter, page)
			require.NoError(t, err)
			if len(letters) == 0 {
				slices.Sort(ids)
				return ids
			}
			for _, l := range letters {
				ids, page.After = append(ids, l.EventID), l.ID
			}
		}
	}
	require.Len(t, list(inbox.Filter{Error: "NACKED"}), 1102)
	require.Equal(t, []string{"bank1", "shop1"}, list(inbox.Filter{Key: "key1", Topic: "webhooks"}))
	require.Equal(t, []string{"shop7"}, list(inbox.Filter{EventID: "shop7"}))
	for _, none := range []inbox.Filter{{Error: "%"}, {Key: "\xff"}, {Handler: "other"}, {Before: time.Now().Add(-time.Hour)}, {ID: -1}} {
		require.Empty(t, list(none), none)
	}
	for _, id := range []int64{0, 1 << 40} {
		_, err = dead.Get(ctx, id)
		require.ErrorIs(t, err, inbox.ErrNotFound)
	}
	_, err = dead.Discard(ctx, inbox.Filter{})
	require.ErrorContains(t, err, "set All")
	_, err = dead.Discard(ctx, inbox.Filter{Consumer: strings.Repeat(" ", 3)})
	require.NoError(t, err)

	n, err := dead.Discard(ctx, inbox.Filter{Consumer: "shop"})
	require.NoError(t, err)
	require.Equal(t, 1100, n)
	n, err = dead.Retry(ctx, inbox.Filter{Key: "key0"})
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.Equal(t, []string{"bank1"}, list(inbox.Filter{}))

	for consumer, want := range map[string][]string{"shop": {"shop behind"}, "bank": {"bank0", "bank behind"}} {
		_, subscriber := open(t, db, consumer, 1)
		messages, err := subscriber.Subscribe(ctx, "webhooks")
		require.NoError(t, err)
		for _, id := range want {
			m := testenv.Await(t, messages)
			m.Ack()
			require.Equal(t, id, m.UUID)
		}
	}
}

func TestAHolderThatOutlivesItsHoldIsNotCountedAsDead(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	publisher, subscriber := open(t, db, "shop", 1)
	require.NoError(t, publisher.Publish("webhooks", msg("k", "a"), msg("k", "b")))
	messages, err := subscriber.Subscribe(t.Context(), "webhooks")
	require.NoError(t, err)
	testenv.Await(t, messages).Ack()
	slow := testenv.Await(t, messages)
	db.Exec(t, `UPDATE {schema}.inbox_lanes SET holder = 'another', held_until = now() + interval '1 hour', crashes = 3`)
	slow.Nack()
	until(t, db, `SELECT crashes FROM {schema}.inbox_lanes`, 0)
}
