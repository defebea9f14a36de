package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

const (
	parkingPartition = "relay is parking the events of a partition until it takes them"
	caughtUp         = "relay has caught up with a partition"
)

func TestAPartitionThatIsDownHoldsBackNoOtherAndCatchesUpInOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		topic  string
		err    *kerr.Error
		mode   outbox.Mode
		driver string
	}{
		"too few replicas": {"audit", kerr.NotEnoughReplicas, outbox.ModePoll, ""},
		"no answer":        {"audit", kerr.RequestTimedOut, outbox.ModeWAL, ""},
		"a broken broker":  {"audit", kerr.UnknownServerError, outbox.ModePoll, "postgres"},
		"compacted":        {"state", kerr.NotEnoughReplicas, outbox.ModePoll, "pgx"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t).in(c.mode)
			r.driver = c.driver
			k := r.cluster()
			outage := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: c.topic, Partitions: []int32{0}, Err: c.err, Count: -1})
			stop := k.relay()
			down, up := keyOn(0, 2), keyOn(1, 2)
			_, want := numbered("", "", 5200) // more than the relay holds in memory
			r.commit(valued(c.topic, down, want...)...)
			r.commit(slices.Concat(valued(c.topic, up, "same topic"), valued("orders", down, "other topic"))...)
			k.awaitValue(c.topic, up, "same topic")
			k.awaitValue("orders", down, "other topic")
			r.until(`(SELECT count(*) = 5200 AND bool_and(parked) AND min(error) LIKE 'waiting for partition 0%' FROM {schema}.outbox_pending)`)
			r.until(`(SELECT high = 5202 FROM {schema}.outbox_cursor)`)

			stop()
			k.relay()
			outage.Remove()
			// The key never rests, and must still get back to the direct way.
			for deadline := time.Now().Add(patience); r.Int(t, `SELECT count(*) FROM {schema}.outbox_parked`) > 0; {
				require.True(t, time.Now().Before(deadline))
				want = append(want, fmt.Sprint(len(want)))
				r.commit(valued(c.topic, down, want[len(want)-1])...)
			}
			r.logged(caughtUp, 1)
			k.awaitValue(c.topic, down, want[len(want)-1])
			require.Equal(t, want, k.firstArrivals(c.topic, down))
		})
	}
}

func TestABrokerThatHangsHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster(kfake.NumBrokers(2))
	require.NoError(t, errors.Join(k.MoveTopicPartition("orders", 0, 0), k.MoveTopicPartition("orders", 1, 1)))
	var hung atomic.Bool
	hung.Store(true)
	k.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		return nil, nil, hung.Load() && k.CurrentNode() == 0
	})
	k.relay()
	r.commit(valued("orders", keyOn(0, 2), "waits")...)
	require.Equal(t, "0", r.logged(parkingPartition, 1)["partition"])
	r.commit(valued("orders", keyOn(1, 2), "goes")...)
	r.commit(valued("orders", "", "a", "b", "c", "d")...)
	k.awaitValue("orders", keyOn(1, 2), "goes")
	r.until(`(SELECT array_agg(payload) = ARRAY['waits'::bytea] FROM {schema}.outbox_pending)`)
}

func TestAnEventThatIsRefusedAfterAnOutageHoldsBackOnlyItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster(kfake.BrokerConfigs(map[string]string{"message.max.bytes": "2000"}))
	outage := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnknownServerError, Count: -1})
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: k.ListenAddrs(), Compression: kafka.CompressionNone})
	require.NoError(t, err)
	t.Cleanup(func() { _ = publisher.Close() })
	r.relay(publisher, outbox.RelayConfig{})
	bad, good := keyOn(0, 2), keyOn(2, 4)
	r.commit(slices.Concat(valued("orders", bad, "first", string(make([]byte, 3000)), "behind"), valued("orders", good, "other"))...)
	r.logged(parkingPartition, 1)
	outage.Remove()
	k.awaitValue("orders", good, "other")
	r.until(`(SELECT count(*) = 2 AND count(waits_for) = 0 AND count(retry_at) = 1 FROM {schema}.outbox_parked)`)

	n, err := r.store().DiscardParked(t.Context(), outbox.ParkedFilter{Error: "too large"})
	require.NoError(t, err)
	require.Equal(t, 1, n)
	k.awaitValue("orders", bad, "behind")
	require.Equal(t, []string{"first", "behind"}, k.firstArrivals("orders", bad))
}

func TestNothingIsParkedWhileNoBrokerAnswers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: k.ListenAddrs(), Timeout: 1500 * time.Millisecond})
	require.NoError(t, err)
	t.Cleanup(func() { _ = publisher.Close() })
	r.relay(publisher, outbox.RelayConfig{DrainTimeout: time.Millisecond})
	r.commit(valued("orders", "k", "before")...)
	r.until(nothingPending)
	k.Close()
	r.commit(valued("orders", "k", "during")...)
	r.logged("relay could not send and will try again", 1)
	require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox_parked`))
}

func TestTheCursorIsSavedWhileAnEventWaits(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		stop := r.relay(batches{r.broker, func(records []outbox.Record) []error {
			errs := make([]error, len(records))
			for i, record := range records {
				if string(record.Key) == "slow" {
					errs[i] = errors.New("try later")
				}
			}
			return errs
		}}, outbox.RelayConfig{DrainTimeout: time.Millisecond})
		others, _ := numbered("other", "other", 100)
		r.commit(slices.Concat([]outbox.Event{event("slow", "a")}, others, []outbox.Event{event("slow", "b")})...)
		r.until(`(SELECT array_agg(id ORDER BY seq) = '{a,b}' AND NOT bool_or(parked) FROM {schema}.outbox_pending)`)
		stop()

		r.start()
		r.until(nothingPending)
		require.Equal(t, []string{"a", "b"}, r.await(2))
	})
}

func TestManyRefusedEventsAreNotRewrittenUntilOneGoesThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var mended atomic.Bool
	r.relay(batches{r.broker, func(records []outbox.Record) []error {
		if mended.Load() {
			return nil
		}
		return slices.Repeat([]error{outbox.ErrRefused}, len(records))
	}}, outbox.RelayConfig{})
	r.Exec(t, `SELECT {schema}.enqueue('orders', repeat('x', 500)::bytea, i::text) FROM generate_series(1, 10000) i`)
	r.until(`(SELECT count(*) = 10000 AND max(attempts) > 1 FROM {schema}.outbox_parked)`)
	// At 100 a second, their retries are spread over more than the test's patience.
	require.Greater(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox_parked WHERE retry_at > parked_at + interval '40 seconds'`), int64(5000))
	require.Less(t, r.Int(t, `SELECT pg_relation_size('{schema}.outbox_parked')`), int64(10_000*900))
	mended.Store(true)
	r.until(nothingPending)
}

// A parked event that the cursor has not passed is read from the log again. Its copy
// must not be sent ahead of that, or an older event of its key would come last.
func TestParkedEventsThatWillBeReadAgainAreSentOnlyFromTheLog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.commit(event("k", "a"), event("k", "b"))
	r.Exec(t, `INSERT INTO {schema}.outbox_parked (seq, created_at, id, topic, key, headers, payload, retry_at)
		SELECT seq, created_at, id, topic, key, headers, payload, now() FROM {schema}.outbox WHERE id = 'b'`)
	r.start()
	r.until(nothingPending)
	require.Equal(t, []string{"a", "b"}, r.await(2))
}

func TestALateBatchOfADeposedRelayIsRefusedOnACompactedTopic(t *testing.T) {
	t.Parallel()
	for topic, want := range map[string][]string{"state": {"old", "new", "end"}, "orders": {"old", "new", "old", "end"}} {
		t.Run(topic, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			k := r.cluster()
			delayed := make(chan *kmsg.ProduceRequest, 1)
			k.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				delayed <- request.(*kmsg.ProduceRequest)
				return nil, nil, true
			})
			stop := k.relay()
			r.commit(valued(topic, "k", "old")...)
			late := <-delayed
			stop()

			k.relay()
			r.commit(valued(topic, "k", "new")...)
			k.awaitValue(topic, "k", "new")
			r.until(nothingPending)
			require.Equal(t, topic == "state", late.TransactionID != nil, "only a compacted topic pays for transactions")
			versions := kversion.Stable()
			versions.SetMaxKeyVersion(kmsg.Produce.Int16(), late.Version)
			response, err := late.RequestWith(t.Context(), k.client(kgo.MaxVersions(versions)).SeedBrokers()[0])
			require.NoError(t, err)
			if topic == "state" {
				// Which of the two depends on whether the broker first checks the epoch or the transaction.
				fenced := []int16{kerr.InvalidProducerEpoch.Code, kerr.InvalidTxnState.Code}
				require.Contains(t, fenced, response.Topics[0].Partitions[0].ErrorCode)
			}
			r.commit(valued(topic, "k", "end")...)
			k.awaitValue(topic, "k", "end")
			var got []string
			for _, record := range k.of(topic, "k") {
				got = append(got, string(record.Value))
			}
			require.Equal(t, want, slices.Compact(got))
		})
	}
}

func TestARelayThatIsDeposedWhileTakingItsEpochWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	produced := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1})
	asked, deposed := make(chan struct{}), make(chan struct{})
	k.ControlKey(kmsg.InitProducerID.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.DropControl()
		close(asked)
		k.SleepControl(func() { <-deposed })
		return nil, nil, false
	})
	k.relay()
	r.commit(valued("state", "k", "stale")...)
	<-asked
	r.Exec(t, `UPDATE {schema}.outbox_lease SET token = 'another', expires_at = now() + interval '1 hour'`)
	close(deposed)
	r.logged("relay is standing by", 1)
	require.Zero(t, produced.Hits())
}

// The broker would refuse each in a transaction of its own, while the partition's other keys wait.
func TestEventsWithoutAKeyOnACompactedTopicAreParkedWithoutBeingSent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	k.relay()
	_, values := numbered("", "", 500)
	r.commit(slices.Concat(valued("state", "", values...), valued("state", "k", "keyed"))...)
	k.awaitValue("state", "k", "keyed")
	r.until(`(SELECT count(*) = 500 AND bool_and(waits_for IS NULL AND error LIKE '%is compacted%') FROM {schema}.outbox_parked)`)
}
