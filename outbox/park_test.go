package outbox_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func (b *broker) refuse(ids ...string) {
	b.intercept(func(_ string, msg *message.Message) error {
		if slices.Contains(ids, msg.UUID) {
			return fmt.Errorf("%w: too large \xff\x00", outbox.ErrRefused)
		}
		return nil
	})
}

func down(*message.Message) error { return errors.New("connection refused") }

func TestARefusedEventHoldsBackOnlyItsKeyAndIsRetriedInOrder(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.refuse("bad", "bad keyless")
		stop := r.start()
		r.commit(event("k", "before"), event("k", "bad"), event("k", "behind"), event("other", "a"),
			event("", "bad keyless"), event("", "keyless"), outbox.Event{Topic: "elsewhere", Key: "k", ID: "other topic"})
		require.ElementsMatch(t, []string{"before", "a", "keyless", "other topic"}, r.await(4))
		r.until(`(SELECT count(*) = 2 FROM {schema}.outbox_pending WHERE parked AND error LIKE '%too large%')`)

		stop()
		r.start()
		later, ids := numbered("k", "later", 6000)
		r.commit(append(later, event("other", "b"))...)
		require.Equal(t, "b", r.await(5)[4])
		r.until(`(SELECT count(*) = 6003 AND bool_and(parked) FROM {schema}.outbox_pending)`)

		r.intercept(nil)
		r.Exec(t, `UPDATE {schema}.outbox_parked SET retry_at = now() WHERE retry_at IS NOT NULL`)
		for i := range 50 {
			ids = append(ids, fmt.Sprint("meanwhile", i))
			r.commit(event("k", ids[len(ids)-1]))
		}
		r.until(nothingPending)
		got := slices.DeleteFunc(r.ofKey("k"), func(id string) bool { return id == "other topic" })
		require.Equal(t, append([]string{"before", "bad", "behind"}, ids...), got)
		require.NotNil(t, r.message("bad keyless"))
	})
}

func TestAnEventIsParkedWhenAnyPublisherFailsItWhileTakingOthers(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		failed := make(chan struct{}, 1000)
		r.intercept(func(topic string, _ *message.Message) error {
			if topic == "missing" {
				failed <- struct{}{}
				return errors.New("no such topic")
			}
			return nil
		})
		r.start()
		r.commit(outbox.Event{Topic: "missing", Key: "k", ID: "bad"})
		<-failed
		r.commit(event("k", "good"))
		require.Equal(t, []string{"good"}, r.await(1))
		r.until(`(SELECT array_agg(id || ': ' || error) = '{bad: no such topic}' FROM {schema}.outbox_pending)`)
	})
}

func TestAnOutageIsWaitedOutAndNothingCountsAsSent(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		var failures atomic.Int64
		persisted := make(chan struct{})
		r.intercept(func(_ string, msg *message.Message) error {
			if strings.HasSuffix(msg.UUID, "a0") && failures.Add(1) == 5 {
				close(persisted)
			}
			return down(msg)
		})
		stop := r.relay(r.broker, outbox.RelayConfig{Retention: time.Second, DrainTimeout: time.Millisecond})
		a, aIDs := numbered("a", "a", 5)
		b, bIDs := numbered("b", "b", 5)
		r.commit(a...)
		r.commit(b...)
		<-persisted
		stop()
		require.EqualValues(t, 10, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending WHERE NOT parked`))

		r.start()
		r.intercept(nil)
		r.await(10)
		require.Equal(t, aIDs, r.ofKey("a"))
		require.Equal(t, bIDs, r.ofKey("b"))
	})
}

func TestATopicThatKafkaRefusesHoldsBackNoOther(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		brokers, topic := testenv.Brokers(t), testenv.Topic(t, 3)
		publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		t.Cleanup(func() { _ = publisher.Close() })
		r.relay(publisher, outbox.RelayConfig{})
		largest := outbox.Event{Topic: topic, ID: strings.Repeat("i", 255), Key: strings.Repeat("k", 1024), Payload: make([]byte, outbox.MaxEventBytes)}
		r.commit(outbox.Event{Topic: "not a legal name", Key: "k", ID: "bad"}, largest)
		r.until(`(SELECT array_agg(id) = '{bad}' AND bool_and(parked) FROM {schema}.outbox_pending)`)

		subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: testenv.Name(t), Logger: testenv.Logger(t)})
		require.NoError(t, err)
		t.Cleanup(func() { _ = subscriber.Close() })
		messages, err := subscriber.Subscribe(t.Context(), topic)
		require.NoError(t, err)
		msg := <-messages
		msg.Ack()
		require.Equal(t, largest.ID, msg.UUID)
		require.Len(t, msg.Payload, outbox.MaxEventBytes)
	})
}

func TestABatchPublisherThatMiscountsItsErrorsLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var mended atomic.Bool
	r.commit(event("k", "a"), event("k", "b"))
	r.relay(batches{r.broker, func([]outbox.Record) []error {
		if mended.Load() {
			return nil
		}
		return []error{nil}
	}}, outbox.RelayConfig{})
	require.Contains(t, r.logged("relay could not send and will try again", 1)["error"], "1 errors for 2 records")
	require.EqualValues(t, 2, r.Int(t, `SELECT count(*) FROM {schema}.outbox_pending WHERE NOT parked`))
	mended.Store(true)
	r.until(nothingPending)
}

func TestResendingABlankTopicPicksNoEvent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.commit(event("k", "a"))
	r.until(nothingPending)
	store, err := outbox.NewStore(r.Pool, r.Schema)
	require.NoError(t, err)
	for topic, want := range map[string]int{" ": 0, " orders\r\n": 1} {
		n, err := store.Resend(t.Context(), outbox.Resend{Topic: topic, DryRun: true})
		require.NoError(t, err)
		require.Equal(t, want, n, "%q", topic)
	}
}
