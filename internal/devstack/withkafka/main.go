// Withkafka runs a command with KAFKA_BROKERS set to a private Apache Kafka,
// and fails if the command does. If KAFKA_BROKERS is set, it starts nothing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/millrace-go/millrace/internal/devstack"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "withkafka:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 0 {
		return errors.New("usage: withkafka command [argument ...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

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

	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "KAFKA_BROKERS="+strings.Join(brokers, ","))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 30 * time.Second
	return cmd.Run()
}
