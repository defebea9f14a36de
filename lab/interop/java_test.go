//go:build apachekafka

package interop_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
)

func kafkaPublisher(t *testing.T) *kafka.Publisher {
	require.NotEmpty(t, devstack.EnvBrokers(), "run these tests with make test-kafka")
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(t), Logger: testenv.Logger(t)})
	require.NoError(t, err)
	t.Cleanup(func() { publisher.Close() })
	return publisher
}

func run(t *testing.T, cmd *exec.Cmd, input string) string {
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), t.Output()
	cmd.Env = append(cmd.Environ(), "PGCLIENTENCODING=UTF8", "JAVA_TOOL_OPTIONS=-Dfile.encoding=UTF-8 -XX:TieredStopAtLevel=1")
	output, err := cmd.Output()
	require.NoError(t, err)
	return string(output)
}

func TestJavaReadsWhatPsqlWroteWhereJavaWouldHavePutIt(t *testing.T) {
	t.Parallel()
	db, topic := testenv.DB(t), testenv.Topic(t, 7)
	relay(t, db, kafkaPublisher(t), "")
	tool := func(class, input string, args ...string) string {
		cmd, err := devstack.KafkaTool(t.Context(), "org.apache.kafka.tools."+class,
			append(args, "--bootstrap-server", strings.Join(testenv.Brokers(t), ","), "--topic", topic)...)
		require.NoError(t, err)
		return run(t, cmd, input)
	}

	// The hash takes four bytes at a time, and treats the rest and high bits apart.
	keys := []string{"é", "заказ-1", "注文", "📦"}
	for n := range 60 {
		keys = append(keys, fmt.Sprint(strings.Repeat("o", n%9), n))
	}
	var script, lines strings.Builder
	for _, key := range keys {
		fmt.Fprintf(&script, `SELECT {schema}.enqueue(topic => '%s', key => '%s', payload => convert_to('{"total": "12 €"}', 'UTF8'),
			headers => '{"_millrace_type": "order.placed"}');`+"\n", topic, key)
		fmt.Fprintf(&lines, "%s\tfrom Java\n", key)
	}
	ids := strings.Fields(run(t, exec.CommandContext(t.Context(), "psql", "-XqAt1", "-v", "ON_ERROR_STOP=1", "-f", "-", db.URL), db.SQL(script.String())))
	require.Len(t, ids, len(keys))
	tool("ConsoleProducer", lines.String(), "--reader-property", "parse.key=true")

	output := tool("consumer.ConsoleConsumer", "", "--from-beginning", "--max-messages", fmt.Sprint(2*len(keys)), "--timeout-ms", "60000",
		"--formatter-property", "print.partition=true", "--formatter-property", "print.headers=true", "--formatter-property", "print.key=true")
	ours, javas, headers := map[string]string{}, map[string]string{}, map[string]string{}
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		if !strings.HasPrefix(line, "Partition:") {
			continue
		}
		require.Len(t, fields, 4)
		if partition, key, payload := fields[0], fields[2], fields[3]; payload == "from Java" {
			javas[key] = partition
		} else {
			require.JSONEq(t, `{"total": "12 €"}`, payload)
			ours[key], headers[key] = partition, fields[1]
		}
	}
	require.Equal(t, javas, ours)
	for i, key := range keys {
		require.Subset(t, strings.Split(headers[key], ","), []string{millrace.HeaderID + ":" + ids[i], millrace.MetaType + ":order.placed"})
	}
}
