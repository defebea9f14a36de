package wmkafka_test

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/outbox"
)

func TestMain(m *testing.M) {
	// An open circuit breaker sleeps for ten seconds, whatever is closed.
	testenv.Main(m, goleak.IgnoreAnyFunction("github.com/eapache/go-resiliency/breaker.(*Breaker).timer"))
}

// impatient returns sarama's unsafe defaults, with short waits between retries.
func impatient() *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Version = sarama.V1_0_0_0
	cfg.Producer.Retry.Backoff, cfg.Metadata.Retry.Backoff = time.Millisecond, time.Millisecond
	return cfg
}

func newPublisher(t *testing.T, brokers []string) message.Publisher {
	pub, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: brokers, Sarama: impatient(), Logger: testenv.Logger(t)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pub.Close()) })
	return pub
}

func newSubscriber(t *testing.T) message.Subscriber {
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
		Brokers: []string{" " + strings.Join(testenv.Brokers(t), ", ") + ",\n"}, Group: testenv.Name(t), Logger: testenv.Logger(t),
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	return sub
}

func fakeBroker(t *testing.T) *kfake.Cluster {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster
}

func receive(t *testing.T, sub message.Subscriber, topic string, n int) (received []*message.Message) {
	t.Helper()
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	for range n {
		select {
		case msg := <-messages:
			msg.Ack()
			received = append(received, msg)
		case <-time.After(30 * time.Second):
			require.FailNow(t, "too few messages", "got %d of %d", len(received), n)
		}
	}
	return received
}

func keyed(id, key string, payload []byte) *message.Message {
	msg := message.NewMessage(id, payload)
	msg.Metadata.Set(millrace.MetaKey, key)
	return msg
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func partitionOf(msg *message.Message) string {
	return strings.Split(msg.Metadata[millrace.MetaPosition], "/")[1]
}

func TestMessagesCrossBetweenTheTransports(t *testing.T) {
	t.Parallel()
	brokers := testenv.Brokers(t)
	franzPub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers})
	require.NoError(t, err)
	defer franzPub.Close()
	franzSub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: testenv.Name(t)})
	require.NoError(t, err)
	defer franzSub.Close()

	key := strings.Repeat("k", 1024)
	sent := []*message.Message{keyed("largest", key, noise(990_000)), keyed("tombstone", key, nil), keyed("empty", key, []byte{})}
	for pub, sub := range map[message.Publisher]message.Subscriber{franzPub: newSubscriber(t), newPublisher(t, brokers): franzSub} {
		topic := testenv.Topic(t, 1)
		require.NoError(t, pub.Publish(topic, sent...))
		for i, got := range receive(t, sub, topic, len(sent)) {
			require.Equal(t, sent[i].UUID, got.UUID)
			require.Equal(t, sent[i].Payload, got.Payload)
			require.Equal(t, key, millrace.Key(got))
			require.Equal(t, fmt.Sprint(topic, "/0/", i), got.Metadata[millrace.MetaPosition])
			require.WithinDuration(t, time.Now(), millrace.Time(got), time.Minute)
		}
	}
}

func TestAppendingToAPayloadLeavesTheNextRecordAlone(t *testing.T) {
	t.Parallel()
	topic, pub := testenv.Topic(t, 1), newPublisher(t, testenv.Brokers(t))
	require.NoError(t, pub.Publish(topic, keyed("1", "a", []byte("first")), keyed("2", "a", []byte("second"))))
	got := receive(t, newSubscriber(t), topic, 2)
	for len(got[0].Payload) < 1000 {
		got[0].Payload = append(got[0].Payload, '!')
	}
	require.EqualValues(t, "second", got[1].Payload)
}

func TestKeysArePartitionedLikeJavaAndNoKeyIsSpread(t *testing.T) {
	t.Parallel()
	topic, pub := testenv.Topic(t, 7), newPublisher(t, testenv.Brokers(t))
	for i := range 30 {
		require.NoError(t, pub.Publish(topic, keyed("", fmt.Sprint("key-", i), nil), keyed("", "", nil)))
	}
	java, keyless := kgo.StickyKeyPartitioner(nil).ForTopic(topic), map[string]bool{}
	for _, msg := range receive(t, newSubscriber(t), topic, 60) {
		if key := millrace.Key(msg); key != "" {
			require.Equal(t, fmt.Sprint(java.Partition(&kgo.Record{Key: []byte(key)}, 7)), partitionOf(msg))
		} else {
			keyless[partitionOf(msg)] = true
		}
	}
	require.Greater(t, len(keyless), 1)
}

func TestWritesAreIdempotentAndWaitForAllReplicas(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	produces := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1, When: func(r kmsg.Request) bool {
		req := r.(*kmsg.ProduceRequest)
		var batch kmsg.RecordBatch
		return req.Acks == -1 && batch.ReadFrom(req.Topics[0].Partitions[0].Records) == nil && batch.ProducerID >= 0
	}})
	require.NoError(t, newPublisher(t, cluster.ListenAddrs()).Publish("orders", keyed("1", "a", nil)))
	require.Equal(t, 1, produces.Hits())
}

func TestNewGroupReadsFromTheStartAndSkipsAbortedRecords(t *testing.T) {
	t.Parallel()
	topic := testenv.Topic(t, 1)
	producer, err := kgo.NewClient(kgo.SeedBrokers(testenv.Brokers(t)...), kgo.TransactionalID(testenv.Name(t)))
	require.NoError(t, err)
	defer producer.Close()
	for _, name := range []string{"first", "aborted", "last"} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: topic, Key: []byte(name)}).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), name != "aborted"))
	}
	got := receive(t, newSubscriber(t), topic, 2)
	require.Equal(t, []string{"first", "last"}, []string{millrace.Key(got[0]), millrace.Key(got[1])})
}

func TestOnlyErrorsAboutTheMessageAreRefusals(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	require.NoError(t, cluster.CreateTopic("secret", 1, nil))
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "secret", Err: kerr.TopicAuthorizationFailed, Count: -1})
	pub := newPublisher(t, cluster.ListenAddrs())
	// More times than it takes to open sarama's circuit breaker.
	for i := range 6 {
		for topic, size := range map[string]int{"orders": 2 << 20, "missing": 1, "no spaces": 1, "secret": 1} {
			require.ErrorIs(t, pub.Publish(topic, keyed("1", "a", make([]byte, size))), outbox.ErrRefused, "%s, time %d", topic, i)
		}
	}
	require.NoError(t, pub.Publish("orders", keyed("2", "a", nil)))

	cluster.Close()
	for range 6 {
		err := pub.Publish("orders", keyed("3", "a", nil))
		require.Error(t, err)
		require.NotErrorIs(t, err, outbox.ErrRefused)
	}
}

func TestMessageIsNotRefusedForSharingABatch(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	require.NoError(t, cluster.CreateTopic("small", 1, map[string]string{"max.message.bytes": "20000"}))
	pub := newPublisher(t, cluster.ListenAddrs())
	var callers sync.WaitGroup
	for i := range 40 {
		callers.Go(func() {
			if i%10 == 0 {
				assert.ErrorIs(t, pub.Publish("small", keyed("", "bad", noise(30_000))), outbox.ErrRefused)
			} else {
				assert.NoError(t, pub.Publish("small", keyed("", "good", noise(5000))))
			}
		})
	}
	callers.Wait()
	require.GreaterOrEqual(t, cluster.PartitionInfo("small", 0).HighWatermark, int64(36))
}

func TestSecondHandlerOfATopicIsRefused(t *testing.T) {
	t.Parallel()
	topic, sub := testenv.Topic(t, 2), newSubscriber(t)
	_, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	_, err = sub.Subscribe(t.Context(), topic)
	require.ErrorContains(t, err, "its own Group")
}

func TestMissingSettingsAreExplained(t *testing.T) {
	t.Parallel()
	_, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: []string{""}})
	require.ErrorContains(t, err, "no brokers")
	_, err = wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: testenv.Brokers(t)})
	require.ErrorContains(t, err, "set Group")
}

func TestEachTransportCompilesOnlyItsOwnClient(t *testing.T) {
	t.Parallel()
	for dir, other := range map[string]string{".": "franz-go", "..": "sarama"} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", dir).Output()
		require.NoError(t, err)
		require.NotContains(t, string(deps), other)
	}
}
