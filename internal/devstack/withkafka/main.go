// Withkafka runs a command with KAFKA_BROKERS set to a private Apache Kafka,
// and fails if the command does. If KAFKA_BROKERS is set, it starts nothing.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/millrace-go/millrace/internal/devstack"
)

func main() {
	devstack.Wrap("withkafka", func(ctx context.Context, run func(env ...string) error) error {
		brokers := devstack.EnvBrokers()
		if len(brokers) == 0 {
			kafka, err := devstack.StartApacheKafka(ctx, devstack.ApacheKafkaConfig{})
			if err != nil {
				return err
			}
			defer kafka.Close()
			brokers = kafka.Brokers
			fmt.Fprintf(os.Stderr, "Apache Kafka %s is on %s.\n", devstack.ApacheKafkaVersion, brokers[0])
		}
		return run("KAFKA_BROKERS=" + strings.Join(brokers, ","))
	})
}
