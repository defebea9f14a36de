package kafka_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

var _ outbox.BatchPublisher = (*kafka.Publisher)(nil)

func TestMain(m *testing.M) { testenv.Main(m) }

// patience is how long a test waits for something that must happen.
const patience = 30 * time.Second

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func inBackground[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// A broker is the Kafka that a test talks to.
type broker struct {
	t     *testing.T
	addrs []string
}

func sharedBroker(t *testing.T) broker { return broker{t, testenv.Brokers(t)} }

// fakeBroker starts a broker in which the test may inject faults. It has the
// topic "orders".
func fakeBroker(t *testing.T, partitions int32, opts ...kfake.Opt) (broker, *kfake.Cluster) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.SeedTopics(partitions, "orders")}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return broker{t, cluster.ListenAddrs()}, cluster
}

// swallow makes the cluster leave requests of a kind unanswered, and signals each.
func swallow(cluster *kfake.Cluster, key kmsg.Key) <-chan struct{} {
	seen := make(chan struct{}, 1000)
	cluster.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		seen <- struct{}{}
		return nil, nil, true
	})
	return seen
}

func (b broker) publisher(cfg kafka.PublisherConfig) *kafka.Publisher {
	cfg.Brokers = b.addrs
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(b.t)
	}
	pub, err := kafka.NewPublisher(cfg)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, pub.Close()) })
	return pub
}

func (b broker) subscriber(cfg kafka.SubscriberConfig) *kafka.Subscriber {
	cfg.Brokers = b.addrs
	if cfg.Group == "" {
		cfg.Group = testenv.Name(b.t)
	}
	if cfg.Logger == nil {
		cfg.Logger = testenv.Logger(b.t)
	}
	if cfg.DrainTimeout == 0 {
		cfg.DrainTimeout = 100 * time.Millisecond
	}
	sub, err := kafka.NewSubscriber(cfg)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, sub.Close()) })
	return sub
}

func (b broker) subscribe(topic string, cfg kafka.SubscriberConfig, hooks ...kgo.Hook) (*kafka.Subscriber, <-chan *message.Message) {
	sub := b.subscriber(cfg)
	for _, hook := range hooks {
		sub.Observe(hook)
	}
	messages, err := sub.Subscribe(b.t.Context(), topic)
	require.NoError(b.t, err)
	return sub, messages
}

func (b broker) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(b.addrs...), kgo.MetadataMinAge(50*time.Millisecond), kgo.DisableClientMetrics())...)
	require.NoError(b.t, err)
	b.t.Cleanup(client.Close)
	return client
}

func (b broker) admin() *kadm.Client { return kadm.NewClient(b.client()) }

func (b broker) topicWith(partitions int32, setting, value string) string {
	topic := testenv.Name(b.t)
	_, err := b.admin().CreateTopic(b.t.Context(), partitions, -1, map[string]*string{setting: &value}, topic)
	require.NoError(b.t, err)
	return topic
}

// produce writes records to the partitions that they name, without our Publisher.
func (b broker) produce(topic string, records ...*kgo.Record) {
	// Apache Kafka confirms a new topic before its brokers know of it.
	client := b.client(kgo.DefaultProduceTopic(topic), kgo.UnknownTopicRetries(-1),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchMaxBytes(64<<10))
	require.NoError(b.t, client.ProduceSync(bounded(b.t), records...).FirstErr())
}

// read returns all that a topic holds, without our Subscriber.
func (b broker) read(topic string) []*kgo.Record {
	ctx := bounded(b.t)
	client := b.client(kgo.ConsumeTopics(topic))
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	require.NoError(b.t, err)
	require.NoError(b.t, ends.Error())
	var total int
	ends.Each(func(o kadm.ListedOffset) { total += int(o.Offset) })
	var records []*kgo.Record
	for len(records) < total {
		fetches := client.PollFetches(ctx)
		require.NoError(b.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// committed returns the group's offset in the topic's first partition.
func (b broker) committed(group, topic string) int64 {
	offsets, err := b.admin().FetchOffsets(b.t.Context(), group)
	require.NoError(b.t, err)
	offset, _ := offsets.Lookup(topic, 0)
	return offset.At
}

func (b broker) awaitMembers(group string, members int) {
	admin := b.admin()
	require.Eventually(b.t, func() bool {
		groups, err := admin.DescribeGroups(b.t.Context(), group)
		return err == nil && groups[group].State == "Stable" && len(groups[group].Members) == members
	}, patience, 20*time.Millisecond)
}

// named returns records for a partition whose payloads are the names, and whose
// keys are their first letters.
func named(partition int32, names ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(names))
	for i, name := range names {
		records[i] = &kgo.Record{Partition: partition, Key: []byte(name[:1]), Value: []byte(name)}
	}
	return records
}

// take receives one message for each name, in any order, and acks none.
func take(t *testing.T, messages <-chan *message.Message, names ...string) map[string]*message.Message {
	t.Helper()
	taken := map[string]*message.Message{}
	var got []string
	for range names {
		msg := testenv.Await(t, messages)
		require.NotNil(t, msg, "the channel was closed")
		taken[string(msg.Payload)] = msg
		got = append(got, string(msg.Payload))
	}
	require.ElementsMatch(t, names, got)
	return taken
}

func keyed(id, key string, payload []byte) *message.Message {
	msg := message.NewMessage(id, payload)
	msg.Metadata.Set(millrace.MetaKey, key)
	return msg
}

func record(topic, key, id string) outbox.Record {
	return outbox.Record{
		ID: id, Topic: topic, Key: []byte(key), Payload: []byte(id),
		Headers: []outbox.Header{{Key: millrace.HeaderID, Value: []byte(id)}},
	}
}

// wave returns n records that take turns over some keys.
func wave(topic string, n, keys int) []outbox.Record {
	records := make([]outbox.Record, n)
	for i := range records {
		records[i] = record(topic, fmt.Sprint("key-", i%keys), fmt.Sprint(i))
	}
	return records
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

func headers(r *kgo.Record) map[string]string {
	m := map[string]string{}
	for _, h := range r.Headers {
		m[h.Key] = string(h.Value)
	}
	return m
}

// requireArrived checks that the topic holds the records whose error is nil, no
// others, each once, and each key in order.
func (b broker) requireArrived(topic string, sent []outbox.Record, errs []error) {
	b.t.Helper()
	want, got := map[string][]string{}, map[string][]string{}
	for i, r := range sent {
		if r.Topic == topic && (errs == nil || errs[i] == nil) {
			want[string(r.Key)] = append(want[string(r.Key)], r.ID)
		}
	}
	for _, r := range b.read(topic) {
		got[string(r.Key)] = append(got[string(r.Key)], headers(r)[millrace.HeaderID])
	}
	require.ElementsMatch(b.t, want[""], got[""])
	delete(want, "")
	delete(got, "")
	require.Equal(b.t, want, got)
}

// A logbook is a log that a test can search.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) await(t *testing.T, text string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(l.String(), text) }, patience, 10*time.Millisecond, "no %q in the log", text)
}
