//go:build apachekafka

package devstack_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/devstack"
)

func TestApacheKafkaKeepsRecordsThroughARestart(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	kafka, err := devstack.StartApacheKafka(ctx, devstack.ApacheKafkaConfig{})
	require.NoError(t, err)
	defer kafka.Close()
	require.NoError(t, devstack.CreateTopics(ctx, kafka.Brokers, 1, "orders"))
	client, err := kgo.NewClient(kgo.SeedBrokers(kafka.Brokers...), kgo.DefaultProduceTopic("orders"))
	require.NoError(t, err)
	defer client.Close()

	require.NoError(t, client.ProduceSync(ctx, kgo.StringRecord("before the restart")).FirstErr())
	require.NoError(t, kafka.Restart(ctx))
	require.NoError(t, client.ProduceSync(ctx, kgo.StringRecord("before the crash")).FirstErr())
	require.NoError(t, kafka.Crash(ctx))

	consumer := kafka.Java(ctx, "org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", kafka.Brokers[0],
		"--topic", "orders", "--from-beginning", "--max-messages", "2", "--timeout-ms", "60000")
	consumer.Stderr = t.Output()
	output, err := consumer.Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "before the restart\nbefore the crash\n")
}
