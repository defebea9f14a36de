package wmkafka

import (
	"cmp"
	"log/slog"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
)

// copyOf returns a configuration that is ours to change.
func copyOf(base *sarama.Config) *sarama.Config {
	if base == nil {
		base = sarama.NewConfig()
		base.ClientID = "millrace"
	}
	cfg := *base
	// watermill-kafka's default of 1.0 speaks a protocol that Kafka 4 has dropped.
	if !cfg.Version.IsAtLeast(sarama.V2_1_0_0) {
		cfg.Version = sarama.DefaultVersion
	}
	return &cfg
}

func watermillLogger(logger *slog.Logger) watermill.LoggerAdapter {
	return watermill.NewSlogLogger(cmp.Or(logger, slog.Default()))
}
