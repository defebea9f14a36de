package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func TestGrowMovesKeysOnlyOnceTheConsumersHaveCaughtUp(t *testing.T) {
	t.Parallel()
	c, brokers, topic := newConsole(t), testenv.Brokers(t), testenv.Topic(t, 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr())
	commit := func(offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, offset, -1)
		require.NoError(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), topic, offsets))
	}
	grow := "topics grow " + topic + " --brokers " + strings.Join(brokers, ",")
	require.Contains(t, c.run(exitFailure, grow+" --partitions 3"), "no consumer group reads")
	commit(0)
	require.Contains(t, c.run(exitUsage, grow+" --partitions 3 --group nobody"), "does not read the topic")

	growing := start(t, c.env(), strings.Fields(grow+" --partitions 3")...)
	require.Eventually(t, func() bool { return strings.Contains(growing.stderr.String(), "1 record to go") }, 30*time.Second, 20*time.Millisecond)
	require.Equal(t, []outbox.KeyLayout{{Topic: topic, Partitions: 1}}, decoded[[]outbox.KeyLayout](c, 0, "topics list"))
	commit(1)
	require.Contains(t, growing.requireExit(t, 0).stdout.String(), "now use 3 partitions")
	require.Equal(t, []outbox.KeyLayout{{Topic: topic, Partitions: 3}}, decoded[[]outbox.KeyLayout](c, 0, "topics list"))
	require.Contains(t, c.run(0, grow), "Nothing was changed")
	require.Contains(t, c.run(exitUsage, grow+" --partitions 2"), "cannot remove")
}

func TestTheRelayArchivesAndResendReadsItsFiles(t *testing.T) {
	t.Parallel()
	c, dir := newConsole(t), t.TempDir()
	c.Add(outbox.Event{Topic: testenv.Topic(t, 1), Key: "a"}, outbox.Event{Topic: testenv.Topic(t, 1), Key: "b"})
	relay := "relay --retention 1s --compression zstd --client-id shop --brokers " + strings.Join(testenv.Brokers(t), ",") + " --archive"
	require.Contains(t, c.run(exitUsage, relay, filepath.Join(dir, "missing")), "must be a directory")
	start(t, c.env(), append(strings.Fields(relay), dir)...)
	require.Eventually(t, func() bool { return c.Int(t, `SELECT count(*) FROM {schema}.outbox`) == 0 }, 30*time.Second, 20*time.Millisecond)

	require.Contains(t, c.run(0, "resend --key a --yes --archive", dir), "Queued 1 event")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "z.jsonl"), []byte("{}"), 0o600))
	require.Contains(t, c.run(exitFailure, "resend --key b --yes --archive", dir), "z.jsonl: line 1")
	require.Zero(t, c.Int(t, `SELECT count(*) FROM {schema}.outbox WHERE key = 'b'`))
}
