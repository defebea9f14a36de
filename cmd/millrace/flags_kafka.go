package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/kafka"
)

// There is no flag for the password itself, since any user can list a
// process's arguments.
const passwordVariable = "KAFKA_SASL_PASSWORD" //nolint:gosec // the name of a variable

// kafkaFlags say how to reach the brokers.
type kafkaFlags struct {
	brokers                       setting
	tls                           bool
	ca, cert, key                 setting
	mechanism, user, passwordFile setting
}

func (f *kafkaFlags) register(flags *pflag.FlagSet) {
	f.brokers.register(flags, "brokers", "KAFKA_BROKERS", "`addresses` of Kafka brokers: host:port,host:port")
	flags.BoolVar(&f.tls, "tls", false, "use TLS; any other --tls flag implies it")
	f.ca.register(flags, "tls-ca", "KAFKA_TLS_CA", "PEM `file` of the authorities to trust in place of the system's")
	f.cert.register(flags, "tls-cert", "KAFKA_TLS_CERT", "PEM `file` of a client certificate")
	f.key.register(flags, "tls-key", "KAFKA_TLS_KEY", "PEM `file` of that certificate's key")
	f.mechanism.register(flags, "sasl-mechanism", "KAFKA_SASL_MECHANISM", "SASL `mechanism`: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	f.user.register(flags, "sasl-user", "KAFKA_SASL_USER", "SASL user `name`")
	flags.Var(&f.passwordFile, "sasl-password-file", "`file` that holds the SASL password (or put the password in "+passwordVariable+")")
}

func (f *kafkaFlags) config() (cfg kafka.PublisherConfig, err error) {
	if cfg.Brokers = devstack.SplitBrokers(f.brokers.value); len(cfg.Brokers) == 0 {
		return cfg, usagef("no brokers: give --brokers or set KAFKA_BROKERS ('millrace dev' starts one)")
	}
	if cfg.TLS, err = f.tlsConfig(); err != nil {
		return cfg, err
	}
	cfg.SASL, err = f.sasl()
	return cfg, err
}

func (f *kafkaFlags) tlsConfig() (*tls.Config, error) {
	ca, cert, key := f.ca.value, f.cert.value, f.key.value
	if !f.tls && ca+cert+key == "" {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := os.ReadFile(ca) //nolint:gosec // the user names the file
		if err != nil {
			return nil, usagef("--tls-ca: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("--tls-ca: %s holds no PEM certificate", ca)
		}
	}
	if (cert == "") != (key == "") {
		return nil, usagef("give --tls-cert and --tls-key together")
	}
	if cert != "" {
		// Read for each connection, so that a renewed certificate needs no restart.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return f.certificate() }
		if _, err := f.certificate(); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

func (f *kafkaFlags) certificate() (*tls.Certificate, error) {
	cert, certErr := readSecret("--tls-cert", f.cert.value)
	key, keyErr := readSecret("--tls-key", f.key.value)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, usagef("--tls-cert and --tls-key: %w", err)
	}
	return &pair, nil
}

func (f *kafkaFlags) sasl() (kafka.SASL, error) {
	password := os.Getenv(passwordVariable)
	if f.passwordFile.value != "" {
		text, err := readSecret("--sasl-password-file", f.passwordFile.value)
		if err != nil {
			return kafka.SASL{}, err
		}
		password = string(text)
	}
	// A space can be part of a password, but a line ending comes from the editor.
	auth := kafka.SASL{Mechanism: f.mechanism.value, User: f.user.value, Password: strings.TrimRight(password, "\r\n")}
	switch {
	case auth.Mechanism+auth.User+auth.Password+f.passwordFile.value == "":
	case auth.Mechanism == "":
		return auth, usagef("SASL credentials need --sasl-mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	case strings.EqualFold(auth.Mechanism, "OAUTHBEARER"):
		return auth, usagef("OAUTHBEARER needs a function that gets tokens, so run the relay in your own program, with kafka.SASL.Token")
	case auth.User == "":
		return auth, usagef("SASL needs --sasl-user")
	case auth.Password == "":
		return auth, usagef("SASL needs a password in %s or in --sasl-password-file", passwordVariable)
	}
	return auth, nil
}
