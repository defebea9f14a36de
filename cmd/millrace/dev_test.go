package main

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestDevServesTheRelayAndCleansUp(t *testing.T) {
	t.Parallel()
	dev := start(t, []string{"DATABASE_URL=" + deadDatabase, "KAFKA_BROKERS=" + deadBroker}, "dev")
	dev.stdout.await(t, "MILLRACE_SCHEMA='millrace'\n")
	env := strings.Fields(strings.NewReplacer("export ", "", "'", "").Replace(dev.stdout.String()))
	require.Len(t, env, 3)
	url, broker := strings.TrimPrefix(env[0], "DATABASE_URL="), strings.TrimPrefix(env[1], "KAFKA_BROKERS=")

	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	var id, dataDir string
	require.NoError(t, conn.QueryRow(t.Context(),
		"SELECT millrace.enqueue(topic => 'orders', payload => 'placed'), current_setting('data_directory')").Scan(&id, &dataDir))

	relay := start(t, env, "relay")
	require.Equal(t, id, header(consume(t, []string{broker}, "orders", 1)[0], "_watermill_message_uuid"))
	relay.stop(t, syscall.SIGINT)

	dev.stop(t, syscall.SIGINT)
	require.NoDirExists(t, dataDir)
	_, err = pgx.Connect(t.Context(), url)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = net.Dial("tcp", broker)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
}
