package devstack_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/devstack"
)

func TestStartUsesTheEnvironmentUnlessPrivate(t *testing.T) {
	t.Setenv("DATABASE_URL", " postgres://app:hunter2@127.0.0.1:1/app\r\n")
	t.Setenv("KAFKA_BROKERS", "127.0.0.1:1, 127.0.0.1:2,\r\n")

	given, err := devstack.Start(t.Context(), devstack.Config{})
	require.NoError(t, err)
	defer given.Close()
	require.Equal(t, "postgres://app:hunter2@127.0.0.1:1/app", given.DatabaseURL)
	require.Equal(t, []string{"127.0.0.1:1", "127.0.0.1:2"}, given.Brokers)
	require.Equal(t, "PostgreSQL: from DATABASE_URL\nKafka:      from KAFKA_BROKERS, on 127.0.0.1:1,127.0.0.1:2", given.String())

	private, err := devstack.Start(t.Context(), devstack.Config{Private: true})
	require.NoError(t, err)
	defer private.Close()
	require.Equal(t, "postgres", query(t, private.DatabaseURL, "SELECT current_user"))
	require.Contains(t, private.String(), "a private server")
	for range 2 {
		require.NoError(t, devstack.CreateTopics(t.Context(), private.Brokers, 2, "orders", "payments"))
	}
}

func TestNamedPostgresIsNotReplacedByAnother(t *testing.T) {
	empty := t.TempDir()
	t.Setenv("MILLRACE_POSTGRES", empty)
	_, err := devstack.StartPostgres(t.Context(), devstack.PostgresConfig{})
	require.ErrorContains(t, err, empty)
}
