// Package devstack starts PostgreSQL and Kafka for the demo, the tests, the
// benchmarks and "millrace dev", without Docker. Everything listens on
// loopback only, and is gone when the program ends, however it ends.
package devstack

import (
	"context"
	"fmt"
	"os"
	"strings"
	"unicode"
)

// Config says what [Start] may use. The zero value is ready to use.
type Config struct {
	// Private starts both parts even when the environment names others.
	Private bool
	// Postgres applies if a private server is started.
	Postgres PostgresConfig
}

// Stack is a database and a broker that are ready for use.
type Stack struct {
	DatabaseURL string
	Brokers     []string

	postgres *Postgres
	kafka    *FakeKafka
}

// Start uses DATABASE_URL and KAFKA_BROKERS where they are set, and otherwise
// starts a private PostgreSQL and kfake. The context bounds only the start.
func Start(ctx context.Context, cfg Config) (*Stack, error) {
	stack := &Stack{}
	if !cfg.Private {
		stack.DatabaseURL, stack.Brokers = EnvDatabaseURL(), EnvBrokers()
	}
	var err error
	if stack.DatabaseURL == "" {
		if stack.postgres, err = StartPostgres(ctx, cfg.Postgres); err != nil {
			return nil, err
		}
		stack.DatabaseURL = stack.postgres.URL
	}
	if len(stack.Brokers) == 0 {
		if stack.kafka, err = StartFakeKafka(); err != nil {
			stack.Close()
			return nil, err
		}
		stack.Brokers = stack.kafka.Brokers
	}
	return stack, nil
}

// String says in two lines what is in use. It shows no password.
func (s *Stack) String() string {
	database, broker := "from DATABASE_URL", "from KAFKA_BROKERS"
	if s.postgres != nil {
		database = fmt.Sprintf("a private server, version %s, on %s", s.postgres.Version, loopback(s.postgres.port))
	}
	if s.kafka != nil {
		broker = "kfake, in this process"
	}
	return fmt.Sprintf("PostgreSQL: %s\nKafka:      %s, on %s", database, broker, strings.Join(s.Brokers, ","))
}

// Close stops what Start started and deletes its data.
func (s *Stack) Close() {
	if s.kafka != nil {
		s.kafka.Close()
	}
	if s.postgres != nil {
		s.postgres.Close()
	}
}

// EnvDatabaseURL returns DATABASE_URL, or "" if it is unset or blank.
func EnvDatabaseURL() string { return strings.TrimSpace(os.Getenv("DATABASE_URL")) }

// EnvBrokers returns the brokers in KAFKA_BROKERS, if any.
func EnvBrokers() []string { return SplitBrokers(os.Getenv("KAFKA_BROKERS")) }

// SplitBrokers reads a list of addresses with commas or space between them.
func SplitBrokers(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
