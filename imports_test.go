package millrace_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// A service on another broker should not have to compile a Kafka client.
func TestCorePackagesStayLight(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./outbox", "./middleware/...", "./saga", "./codec")
	list.Stderr = t.Output()
	deps, err := list.Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "github.com/jackc/pgx/v5")

	for _, heavy := range []string{
		"franz-go", "sarama", "watermill-kafka",
		"spf13/cobra", "spf13/pflag",
		"otel/exporters", "otel/sdk", "prometheus",
		"embedded-postgres", "testify",
		"protobuf", "emicklei", "avro", "jsonschema", "gjson", "gorm",
	} {
		require.NotContains(t, string(deps), heavy)
	}
}

// A program that only talks to Kafka should not have to compile a database driver.
func TestKafkaCompilesNoDatabaseDriver(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "./kafka/...")
	list.Stderr = t.Output()
	deps, err := list.Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "franz-go")
	require.NotContains(t, string(deps), "jackc")
	require.NotContains(t, string(deps), "lib/pq")
}
