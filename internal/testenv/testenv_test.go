package testenv_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestSchemaIsMigratedAndThenDropped(t *testing.T) {
	t.Parallel()
	var schema string
	var logger *slog.Logger
	t.Run("a name/with Ünusual characters, that is far too long for an identifier", func(t *testing.T) {
		db := testenv.DB(t)
		schema, logger = db.Schema, testenv.Logger(t)
		db.Exec(t, "SELECT {schema}.enqueue('orders', 'x')")
		require.EqualValues(t, 1, db.Int(t, "SELECT count(*) FROM {schema}.outbox"))
	})
	require.Zero(t, testenv.EmptyDB(t).Int(t, "SELECT count(*) FROM pg_namespace WHERE nspname = $1", schema))
	require.NotPanics(t, func() { logger.Info("after the test") })
}

func TestPrivateDBTakesSettings(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t, devstack.PostgresConfig{Settings: map[string]string{"max_connections": "33"}})
	require.EqualValues(t, 33, db.Int(t, "SELECT current_setting('max_connections')::int FROM {schema}.outbox_cursor"))
}

func TestTopicHasItsPartitions(t *testing.T) {
	t.Parallel()
	topic := testenv.Topic(t, 3)
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(testenv.Brokers(t)...))
	require.NoError(t, err)
	defer admin.Close()
	topics, err := admin.ListTopics(t.Context(), topic)
	require.NoError(t, err)
	require.Len(t, topics[topic].Partitions, 3)
}
