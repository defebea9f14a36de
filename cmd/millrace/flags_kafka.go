package main

import (
	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/kafka"
)

// kafkaFlags say how to reach the brokers. Each starts as its variable.
type kafkaFlags struct{ connect.Kafka }

func (f *kafkaFlags) register(flags *pflag.FlagSet) {
	f.Kafka = connect.KafkaFromEnv()
	flags.Var((*override)(&f.Brokers), "brokers", "`addresses` of Kafka brokers: host:port,host:port (or KAFKA_BROKERS)")
	flags.Var((*override)(&f.ClientID), "client-id", "`name` under which brokers log this client and count its quota (or KAFKA_CLIENT_ID; default millrace)")
	flags.BoolFunc("tls", "use TLS; any other --tls flag implies it (or KAFKA_TLS=true)", (*override)(&f.TLS).Set)
	flags.Var((*override)(&f.CAFile), "tls-ca", "PEM `file` of the authorities to trust in place of the system's (or KAFKA_TLS_CA)")
	flags.Var((*override)(&f.CertFile), "tls-cert", "PEM `file` of a client certificate (or KAFKA_TLS_CERT)")
	flags.Var((*override)(&f.KeyFile), "tls-key", "PEM `file` of that certificate's key (or KAFKA_TLS_KEY)")
	flags.Var((*override)(&f.Mechanism), "sasl-mechanism", "SASL `mechanism`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 (or KAFKA_SASL_MECHANISM)")
	flags.Var((*override)(&f.User), "sasl-user", "SASL user `name` (or KAFKA_SASL_USER)")
	flags.Var((*override)(&f.PasswordFile), "sasl-password-file",
		"`file` that holds the SASL password (or KAFKA_SASL_PASSWORD_FILE, or put the password in "+connect.PasswordVariable+")")
}

func (f *kafkaFlags) config() (kafka.PublisherConfig, error) {
	cfg, err := f.Config()
	if err != nil {
		return cfg, usageError{err}
	}
	return cfg, nil
}
