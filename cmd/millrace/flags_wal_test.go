package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

func TestRelayStreamsFromTheWAL(t *testing.T) {
	t.Parallel()
	db, brokers, topic := testenv.DB(t), testenv.Brokers(t), testenv.Topic(t, 1)
	publication := `PUBLICATION "` + db.Schema + `_outbox"`
	db.Exec(t, `CREATE `+publication)
	t.Cleanup(func() { db.Exec(t, `DROP `+publication) })
	direct := []string{"WAL_DATABASE_URL=" + db.DirectURL()}
	refused := startRelay(t, db, brokers, direct, "--mode", "wal").requireExit(t, exitFailure)
	require.Contains(t, refused.stderr.String(), db.SQL(`ALTER `+publication+` ADD TABLE {schema}.outbox;`))

	db.Exec(t, `ALTER `+publication+` ADD TABLE {schema}.outbox`)
	relay := startRelay(t, db, brokers, direct, "--mode", " WAL")
	relay.stderr.await(t, "is streaming")
	enqueue(t, db, topic, "order-1")
	require.Equal(t, "order-1", string(consume(t, brokers, topic, 1)[0].Key))
	relay.stop(t, syscall.SIGTERM)
	require.Contains(t, relay.stderr.String(), "events=1 ")
}

func TestMistakesInWALFlagsAreNamed(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--mode cdc":                   "poll or wal",
		"--mode wal --wal-max-lag 1ms": "at least",
		"--wal-max-retained-mb 0":      "above zero",

		"--wal-database-url app:hunter2@127.0.0.1:1/shop": "the WAL database URL is not valid",
	} {
		p := start(t, nil, strings.Fields("relay --database-url "+deadDatabase+" --brokers "+deadBroker+" "+args)...).requireExit(t, exitUsage)
		require.Contains(t, p.stderr.String(), want)
		require.NotContains(t, p.stderr.String(), "hunter2")
	}
}
