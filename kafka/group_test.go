package kafka_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

func TestCommitStopsAtTheFirstUnfinishedRecord(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 1)
	cfg := kafka.SubscriberConfig{Group: testenv.Name(t)}
	b.produce(topic, named(0, "a1", "b1", "c1", "d1")...)
	sub, messages := b.subscribe(topic, cfg)
	out := take(t, messages, "a1", "b1", "c1", "d1")
	for _, name := range []string{"d1", "c1", "a1"} {
		out[name].Ack()
	}
	require.Eventually(t, func() bool { return b.committed(cfg.Group, topic) > 0 }, patience, 200*time.Millisecond)
	require.EqualValues(t, 1, b.committed(cfg.Group, topic))
	require.NoError(t, sub.Close())
	require.Error(t, out["b1"].Context().Err())
	require.EqualValues(t, 1, b.committed(cfg.Group, topic))

	sub, messages = b.subscribe(topic, cfg)
	for _, msg := range take(t, messages, "b1", "c1", "d1") {
		msg.Ack()
	}
	require.NoError(t, sub.Close())
	require.EqualValues(t, 4, b.committed(cfg.Group, topic))
}

// twoBusyPartitions starts a consumer that has a1 and b1 out, from a partition
// each, with a2 and b2 waiting behind them.
func twoBusyPartitions(b broker, topic string, cfg kafka.SubscriberConfig, hooks ...kgo.Hook) (<-chan *message.Message, map[string]*message.Message) {
	b.produce(topic, append(named(0, "a1", "a2"), named(1, "b1", "b2")...)...)
	_, messages := b.subscribe(topic, cfg, hooks...)
	return messages, take(b.t, messages, "a1", "b1")
}

// heartbeats is a hook that counts the heartbeats that a client sends.
type heartbeats struct{ atomic.Int64 }

func (h *heartbeats) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Heartbeat.Int16() {
		h.Add(1)
	}
}

func TestMovingPartitionIsDrainedAndCommittedFirst(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	cfg := kafka.SubscriberConfig{Group: testenv.Name(t), DrainTimeout: patience}
	var beats heartbeats
	first, out := twoBusyPartitions(b, topic, cfg, &beats)

	_, second := b.subscribe(topic, cfg)
	// Once the group is stable, the first consumer is told what to give up. It starts on
	// that together with its heartbeats, so two of them later it is waiting for its handler.
	b.awaitMembers(cfg.Group, 2)
	whenStable := beats.Load()
	require.Eventually(t, func() bool { return beats.Load() >= whenStable+2 }, patience, 10*time.Millisecond)
	select {
	case msg := <-second:
		require.FailNow(t, "the partition moved while its handler ran", "%s", msg.Payload)
	default:
	}
	for _, msg := range out {
		require.NoError(t, msg.Context().Err())
		msg.Ack()
	}
	kept, moved := testenv.Await(t, first), testenv.Await(t, second)
	kept.Ack()
	moved.Ack()
	require.ElementsMatch(t, []string{"a2", "b2"}, []string{string(kept.Payload), string(moved.Payload)})
}

func TestHandlerThatOutlastsTheDrainIsCanceledBeforeItsPartitionMoves(t *testing.T) {
	t.Parallel()
	b, topic := sharedBroker(t), testenv.Topic(t, 2)
	cfg := kafka.SubscriberConfig{Group: testenv.Name(t)}
	first, out := twoBusyPartitions(b, topic, cfg)

	_, second := b.subscribe(topic, cfg)
	moved := string(testenv.Await(t, second).Payload)
	require.Contains(t, out, moved)
	require.Error(t, out[moved].Context().Err())

	// A late Ack must not set the old consumer going on that partition.
	out[moved].Ack()
	delete(out, moved)
	for name, kept := range out {
		require.NoError(t, kept.Context().Err())
		kept.Ack()
		take(t, first, name[:1]+"2")
	}
}

func TestExpelledConsumerCancelsAtOnceAndStartsAgain(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2)
	cfg := kafka.SubscriberConfig{DrainTimeout: time.Hour, BufferBytes: 1}
	messages, out := twoBusyPartitions(b, "orders", cfg)

	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
	for _, msg := range out {
		testenv.Await(t, msg.Context().Done())
	}
	for _, msg := range take(t, messages, "a1", "b1") {
		msg.Ack()
	}
	for _, msg := range take(t, messages, "a2", "b2") {
		msg.Ack()
	}
}

func TestConsumerCutOffFromTheBrokersGivesUpItsPartitions(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 2, kfake.GroupMinSessionTimeout(time.Millisecond))
	_, out := twoBusyPartitions(b, "orders", kafka.SubscriberConfig{DrainTimeout: time.Hour, SessionTimeout: time.Second})
	swallow(cluster, kmsg.Heartbeat)
	start := time.Now()
	for _, msg := range out {
		testenv.Await(t, msg.Context().Done())
	}
	require.Less(t, time.Since(start), 5*time.Second)
}

func TestSubscriberCloseIsBoundedWhileTheBrokerHangs(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	b.produce("orders", named(0, "a1", "b1")...)
	swallow(cluster, kmsg.OffsetCommit)
	swallow(cluster, kmsg.LeaveGroup)
	sub, messages := b.subscribe("orders", kafka.SubscriberConfig{})
	take(t, messages, "a1", "b1")["a1"].Ack()

	start := time.Now()
	require.NoError(t, testenv.Await(t, inBackground(sub.Close)))
	require.Less(t, time.Since(start), 9*time.Second)
	require.Nil(t, testenv.Await(t, messages))
}

func TestMemberThatNeverJoinsAgainHoldsUpItsGroupOnlyBriefly(t *testing.T) {
	t.Parallel()
	b, _ := fakeBroker(t, 1, kfake.GroupMinSessionTimeout(time.Millisecond))
	b.produce("orders", named(0, "a1")...)
	cfg := kafka.SubscriberConfig{Group: "inventory", SessionTimeout: 2 * time.Second}

	// Its session outlasts the test, so only the others' rebalance timeout is rid of it.
	client := b.client()
	join := &kmsg.JoinGroupRequest{
		Group: cfg.Group, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 3000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
	joined, err := join.RequestWith(t.Context(), client)
	require.NoError(t, err)
	join.MemberID = joined.MemberID
	joined, err = join.RequestWith(t.Context(), client)
	require.NoError(t, err)
	synced, err := (&kmsg.SyncGroupRequest{Group: cfg.Group, Generation: joined.Generation, MemberID: joined.MemberID}).RequestWith(t.Context(), client)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(synced.ErrorCode))

	_, messages := b.subscribe("orders", cfg)
	take(t, messages, "a1")
}
