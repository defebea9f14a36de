package main

import (
	"context"
	"encoding/json"
	"hash/fnv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func startRelay(t *testing.T, db testenv.Database, brokers, env []string, args ...string) *process {
	t.Helper()
	return start(t, append([]string{
		"DATABASE_URL=" + db.URL, "MILLRACE_SCHEMA=" + db.Schema, "KAFKA_BROKERS= " + strings.Join(brokers, " , ") + "\r\n",
	}, env...), append([]string{"relay"}, args...)...)
}

func enqueue(t *testing.T, db testenv.Database, topic, key string) {
	t.Helper()
	db.Exec(t, `SELECT {schema}.enqueue(topic => $1, key => $2, payload => 'placed', headers => '{"tenant": "acme"}')`, topic, key)
}

func consume(t *testing.T, brokers []string, topic string, n int, opts ...kgo.Opt) (records []*kgo.Record) {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic), kgo.MetadataMinAge(50*time.Millisecond))...)
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for len(records) < n {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func header(record *kgo.Record, name string) string {
	for _, h := range record.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}

func TestRelaySendsAndHandsOver(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 1)
	leader := startRelay(t, db, brokers, nil, "--log-format", "JSON", "--lease", "1h")
	leader.stderr.await(t, "leading")
	standby := startRelay(t, db, brokers, nil)
	standby.stderr.await(t, "standing by")

	enqueue(t, db, topic, "order-1")
	first := consume(t, brokers, topic, 1)[0]
	require.Equal(t, []string{"order-1", "placed", "acme"}, []string{string(first.Key), string(first.Value), header(first, "tenant")})

	leader.stop(t, syscall.SIGTERM)
	enqueue(t, db, topic, "order-2")
	require.Equal(t, "order-2", string(consume(t, brokers, topic, 2)[1].Key), "a clean stop repeats nothing")
	standby.stop(t, syscall.SIGINT)

	for line := range strings.Lines(leader.stderr.String()) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}

func TestRelayPartitionsAsSarama(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 6)
	for _, key := range strings.Split("abcdefgh", "") {
		enqueue(t, db, topic, key)
	}
	relay := startRelay(t, db, brokers, nil, "--partitioner", "sarama", "--log-level", "error")
	for _, record := range consume(t, brokers, topic, 8) {
		require.Equal(t, saramaPartition(record.Key, 6), record.Partition)
	}
	relay.stop(t, syscall.SIGTERM)
	require.Empty(t, relay.stderr.String())
}

func TestRelayKeepsThePartitionerAndTheKeysOfItsSchema(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 6)
	first := startRelay(t, db, brokers, nil, "--partitioner", "sarama")
	first.stderr.await(t, "leading")
	first.stop(t, syscall.SIGTERM)

	keys := []string{"a", "b", "c", "d", "e", "\x00\x00\x00\x2a", "\xff", strings.Repeat("long", 1000)}
	require.NoError(t, pgx.BeginFunc(t.Context(), db.Pool, func(tx pgx.Tx) error {
		var events []outbox.Event
		for _, key := range keys {
			events = append(events, outbox.Event{Topic: topic, Key: key})
		}
		return outbox.Writer{Schema: db.Schema}.Add(t.Context(), tx, events...)
	}))
	plain := startRelay(t, db, brokers, nil)
	var arrived []string
	for _, record := range consume(t, brokers, topic, len(keys)) {
		require.Equal(t, saramaPartition(record.Key, 6), record.Partition)
		arrived = append(arrived, string(record.Key))
	}
	require.ElementsMatch(t, keys, arrived)
	plain.stop(t, syscall.SIGTERM)
}

func saramaPartition(key []byte, partitions int32) int32 {
	hash := fnv.New32a()
	hash.Write(key)
	partition := int32(hash.Sum32()) % partitions
	return max(partition, -partition)
}

func TestRelayDeletesWhatIsPastRetention(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 1)
	for _, key := range []string{"2 days", "1 day", "0"} {
		enqueue(t, db, topic, key)
	}
	db.Exec(t, "UPDATE {schema}.outbox SET created_at = now() - key::interval; UPDATE {schema}.outbox_cursor SET high = 3")

	relay := startRelay(t, db, brokers, nil, "--retention", "1.5d")
	require.Eventually(t, func() bool { return db.Int(t, "SELECT count(*) FROM {schema}.outbox") == 2 }, patience, 20*time.Millisecond)
	relay.stop(t, syscall.SIGTERM)
}

func TestRelayWithoutTablesSaysToMigrate(t *testing.T) {
	t.Parallel()
	relay := startRelay(t, testenv.EmptyDB(t), []string{deadBroker}, nil).requireExit(t, exitFailure)
	require.Contains(t, strings.ToLower(relay.stderr.String()), "migrate")
}

func TestRelayStopsWhileTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	enqueue(t, db, "orders", "order-1")
	relay := startRelay(t, db, []string{deadBroker}, nil, "--drain-timeout", "100ms")
	relay.stderr.await(t, "connection refused")
	relay.stop(t, syscall.SIGTERM)
	require.EqualValues(t, 1, db.Int(t, "SELECT count(*) FROM {schema}.outbox_pending WHERE NOT parked"))
}

func TestRelayStopsWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	relay := start(t, nil, "relay", "--database-url", deadDatabase, "--brokers", deadBroker)
	relay.stderr.await(t, "connection refused")
	relay.stop(t, syscall.SIGTERM)
}
