package outbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// cluster is a Kafka of a test's own, with a reader of all that is committed to it.
type cluster struct {
	*kfake.Cluster
	r *rig

	mu      sync.Mutex
	records []*kgo.Record
}

// cluster has the topics "orders" and "audit", with two partitions each, and "state", which is compacted.
func (r *rig) cluster(opts ...kfake.Opt) *cluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.SeedTopics(2, "orders", "audit")}, opts...)...)
	require.NoError(r.t, err)
	r.t.Cleanup(fake.Close)
	require.NoError(r.t, fake.CreateTopic("state", 2, map[string]string{"cleanup.policy": "compact"}))
	c := &cluster{Cluster: fake, r: r}
	reader := c.client(kgo.ConsumeTopics("orders", "audit", "state"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(50*time.Millisecond), kgo.MetadataMinAge(50*time.Millisecond), kgo.MetadataMaxAge(200*time.Millisecond))
	var reading sync.WaitGroup
	r.t.Cleanup(reading.Wait)
	reading.Go(func() {
		for r.t.Context().Err() == nil {
			fetched := reader.PollFetches(r.t.Context()).Records()
			c.mu.Lock()
			c.records = append(c.records, fetched...)
			c.mu.Unlock()
		}
	})
	return c
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.ListenAddrs()...), kgo.DisableClientMetrics())...)
	require.NoError(c.r.t, err)
	c.r.t.Cleanup(client.Close)
	return client
}

func (c *cluster) publisher() *kafka.Publisher {
	// A test that waited for this timeout would fail.
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: c.ListenAddrs(), Timeout: 2 * patience, Logger: slog.New(c.r.log)})
	require.NoError(c.r.t, err)
	c.r.t.Cleanup(func() { _ = publisher.Close() })
	return publisher
}

func (c *cluster) relay() (stop func()) {
	return c.r.relay(c.publisher(), outbox.RelayConfig{DrainTimeout: 100 * time.Millisecond})
}

// of returns the records of a topic and key, repeats included.
func (c *cluster) of(topic, key string) []*kgo.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.records), func(r *kgo.Record) bool { return r.Topic != topic || string(r.Key) != key })
}

// firstArrivals returns the payloads of a topic and key, each where it first arrived.
func (c *cluster) firstArrivals(topic, key string) (payloads []string) {
	seen := map[string]bool{}
	for _, r := range c.of(topic, key) {
		if !seen[string(r.Value)] {
			seen[string(r.Value)] = true
			payloads = append(payloads, string(r.Value))
		}
	}
	return payloads
}

// awaitValue returns the first record of a topic and key with the payload.
func (c *cluster) awaitValue(topic, key, payload string) (found *kgo.Record) {
	c.r.t.Helper()
	require.Eventually(c.r.t, func() bool {
		records := c.of(topic, key)
		i := slices.IndexFunc(records, func(r *kgo.Record) bool { return string(r.Value) == payload })
		if i >= 0 {
			found = records[i]
		}
		return i >= 0
	}, patience, 5*time.Millisecond, "%s of %s/%s", payload, topic, key)
	return found
}

// keyOn returns a key that goes to a partition, out of so many.
func keyOn(partition, partitions int) string {
	for i := 0; ; i++ {
		key := fmt.Sprint("key-", i)
		if kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: []byte(key)}, partitions) == partition {
			return key
		}
	}
}

func valued(topic, key string, payloads ...string) (events []outbox.Event) {
	for _, payload := range payloads {
		events = append(events, outbox.Event{Topic: topic, Key: key, Payload: []byte(payload)})
	}
	return events
}

func (r *rig) store() *outbox.Store {
	store, err := outbox.NewStore(r.Pool, r.Schema)
	require.NoError(r.t, err)
	return store
}

func nothing(context.Context) error { return nil }
