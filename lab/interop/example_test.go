package interop_test

import (
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// The manual shows these, and the tests against Debezium use them.
func debeziumSettings() (outbox.RelayConfig, middleware.Config) {
	relay := outbox.RelayConfig{Format: outbox.FormatDebezium}
	consumer := middleware.Config{Consumer: "billing", ID: dedup.FromHeader("id")}
	return relay, consumer
}
