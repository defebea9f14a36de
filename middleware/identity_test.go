package middleware_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// derived returns what a stream processor makes of a message: its headers, with another key and payload.
func derived(m *message.Message, key, payload string) *message.Message {
	out := m.Copy()
	out.Payload, out.Metadata[millrace.MetaKey] = []byte(payload), key
	return out
}

func (r *rig) deadIDs() []string {
	return r.strings(`SELECT split_part(event_id, '#', 1) FROM {schema}.inbox WHERE due_at IS NULL ORDER BY seq`)
}

func TestAnotherEventWithTheSameIDIsADeadLetterThatCanBeRetried(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		var repaired atomic.Bool
		r.handle(r.failing(inbox.Permanent(errBroken), &repaired))
		claimed, stored := msg("k", "a"), msg("stuck", "bad")
		for range 2 {
			r.deliver(claimed, derived(claimed, "other key", string(claimed.Payload)), derived(claimed, "k", "other payload"))
			r.deliver(stored, derived(stored, "stuck", "other payload"))
		}
		require.Equal(t, []string{"a"}, r.effects())
		require.Equal(t, []string{"a", "a", "bad", "bad"}, r.deadIDs())
		r.until(`count(*) = 3 FROM {schema}.inbox WHERE error LIKE 'an earlier message had this event id%'`)

		repaired.Store(true)
		r.retryAll()
		r.until(inboxEmpty)
		r.deliver(derived(claimed, "k", "other payload"))
		require.ElementsMatch(t, []string{"a", "a", "a", "bad", "bad"}, r.effects())
		require.Empty(t, r.deadIDs())
	})
}

func TestAnEventThatIsSentAgainMayHaveAnotherPayload(t *testing.T) {
	r := pgxRig(t)
	stop := r.handle(r.effect)
	r.deliver(dated(msg("k", "a"), time.Second), derived(msg("k", "a"), "k", "added again"))
	stop()
	r.handle(r.effect, func(cfg *middleware.Config) { cfg.ID = dedup.FromUUID })
	foreign := record("b", 0, 0, time.Now())
	r.deliver(foreign, derived(foreign, "b", "sent again"))
	require.Equal(t, []string{"a", "b"}, r.effects())
	require.Empty(t, r.deadIDs())
}

func TestTwoAccountsWebhooksWithOneIDAreNotTakenForOne(t *testing.T) {
	r := pgxRig(t)
	cfg := inbox.Config{Consumer: "inventory", Schema: r.Schema, Logger: testenv.Logger(t)}
	publisher, err := inbox.NewPublisher(r.Pool, cfg)
	require.NoError(t, err)
	subscriber, err := inbox.NewSubscriber(r.Pool, cfg)
	require.NoError(t, err)
	testenv.RunRouter(r.t, func(router *message.Router) {
		router.AddConsumerHandler("apply", "webhooks", subscriber, r.once().Handle(r.effect))
	})
	require.NoError(t, publisher.Publish("webhooks", msg("ann", "1"), msg("bob", "1"), derived(msg("ann", "1"), "ann", "second try")))
	require.NoError(t, publisher.Publish("webhooks", msg("bob", "1"), msg("cy", "1")))
	require.Equal(t, []string{"1", "1"}, r.deadIDs())
	r.retryAll()
	r.until(inboxEmpty)
	require.Equal(t, []string{"ann", "bob", "cy"}, r.strings(`SELECT key FROM {schema}.effects ORDER BY key`))
}

// record is a message as the Kafka subscribers make it of another producer's record.
func record(id string, partition, offset int, stamp time.Time) *message.Message {
	m := msg(id, id)
	m.Metadata[millrace.MetaTime] = stamp.UTC().Format(millrace.TimeLayout)
	m.Metadata[wire.MetaRecordTime] = m.Metadata[millrace.MetaTime]
	m.Metadata[millrace.MetaPosition] = fmt.Sprint("orders/", partition, "/", offset)
	return m
}

func TestARecordIsJudgedByItsPositionWhateverItsTimestamp(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		now := time.Now()
		stamps := []time.Time{now, now.AddDate(0, -2, 0), time.UnixMilli(now.Unix()), time.UnixMilli(-1), time.UnixMilli(0), now.AddDate(170, 0, 0), time.UnixMilli(now.UnixMicro())}
		records := func(prefix string, partition, from int) (msgs []*message.Message) {
			for i, stamp := range stamps {
				msgs = append(msgs, record(fmt.Sprint(prefix, i), partition, from+i, stamp))
			}
			return msgs
		}
		stop := r.handle(r.effect)
		r.deliver(records("old", 0, 0)...)
		r.until(`bool_and(coalesce(expires_at < now() + interval '31 days', false)) FROM {schema}.processed_events`)
		stop()
		r.Exec(t, `UPDATE {schema}.processed_events SET expires_at = now()`)
		r.handle(r.effect)
		r.deliver(msg("k", "pruning")) // the first claim starts it
		r.until(`count(*) = 1 FROM {schema}.processed_events`)

		r.deliver(records("new", 0, 100)...)
		r.deliver(records("elsewhere", 1, 0)...)
		require.Empty(t, r.deadIDs())
		r.deliver(records("old", 0, 0)...)
		require.Equal(t, numbered("old", len(stamps)), r.deadIDs(), "a replay was not recognised")
		require.Len(t, r.effects(), 3*len(stamps)+1)
	})
}

func TestAReplayOfRecordsWhoseClaimsHadNoPositionIsRecognised(t *testing.T) {
	r := pgxRig(t)
	old := time.Now().AddDate(0, -2, 0)
	r.Exec(t, `INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, expires_at) VALUES ('inventory', 'reserve', 'old', $1, now())`, old.Add(time.Second))
	r.handle(r.effect)
	r.deliver(record("first", 0, 10, time.Now()))
	r.until(`array_agg(event_id) = '{first}' FROM {schema}.processed_events`)
	r.deliver(record("old", 0, 9, old), record("late", 0, 11, old))
	require.Equal(t, []string{"first", "late"}, r.effects())
	require.Equal(t, []string{"old"}, r.deadIDs())

	// The same holds when a partition's first records are looked up together.
	consumer, err := store.New(pg.Pgx(r.Pool), r.Schema, "inventory", 0, nil)
	require.NoError(t, err)
	var lookups []*store.Lookup
	for _, m := range []*message.Message{record("c", 1, 11, old), record("b", 1, 10, time.Now()), record("a", 1, 9, old)} {
		lookups = append(lookups, &store.Lookup{Event: store.NewEvent(m.UUID, m.Metadata, 0)})
	}
	require.NoError(t, store.Queue{Consumer: consumer, Handler: "reserve"}.LookUp(t.Context(), lookups))
	require.Equal(t, []bool{false, false, true}, []bool{lookups[0].TooOld, lookups[1].TooOld, lookups[2].TooOld})
}

func TestTheInboxKeepsItsOrderAndItsIDsWhateverBecomesOfItsSequence(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{"restarted": `RESTART`, "set back": `RESTART WITH 1000`, "cached": `SET CACHE 100`} {
		t.Run(name, func(t *testing.T) {
			r := pgxRig(t)
			r.Exec(t, `ALTER TABLE {schema}.inbox ALTER seq RESTART WITH 1000`)
			var repaired atomic.Bool
			r.handle(r.effectThen(func(_ context.Context, m *message.Message) error {
				if !repaired.Load() {
					return inbox.Permanent(errBroken)
				}
				return nil
			}))
			msgs := overKeys(30, 3)
			r.deliver(msgs[0], msgs[3])
			r.Exec(t, `ALTER TABLE {schema}.inbox ALTER seq `+change)
			r.deliver(msgs[1], msgs[2])
			for _, m := range msgs[4:] {
				r.deliver(m)
				r.Pool.Reset() // each session has a cache of its own
			}
			require.EqualValues(t, 30, r.Int(t, `SELECT count(DISTINCT seq) FROM {schema}.inbox`))
			repaired.Store(true)
			r.retryAll()
			r.awaitInOrder(30)
		})
	}
}

func TestAFailureIsRecordedInADatabaseThatCannotHoldItsText(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.EncodedDB(t, "WIN1252"), onSQL("postgres"))
	var runs atomic.Int64
	r.handle(func(context.Context, outbox.Tx, *message.Message) error {
		runs.Add(1)
		return fmt.Errorf("no depot in Łódź: %w", errBroken)
	})
	r.deliver(msg("Łódź", "Ł-1"))
	r.until(`attempts = 3 AND error LIKE 'no depot in %' FROM {schema}.inbox`)
	r.deliver(msg("Łódź", "Ł-1"))
	require.EqualValues(t, 3, runs.Load())
}
