package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace-go/millrace/kafka"
)

// PasswordVariable holds the SASL password.
const PasswordVariable = "KAFKA_SASL_PASSWORD" //nolint:gosec // the name of a variable

// Kafka is how to reach the brokers, as a person wrote it.
type Kafka struct {
	// Brokers is a list that package kafka splits and checks.
	Brokers string
	// TLS is "true", "false" or empty. Any of the three files implies TLS.
	TLS                           string
	CAFile, CertFile, KeyFile     string
	Mechanism, User, PasswordFile string
	ClientID, Compression         string
}

// KafkaFromEnv reads the variables. The command's flags then replace some of the fields.
func KafkaFromEnv() Kafka {
	return Kafka{
		Brokers:      Variable("KAFKA_BROKERS"),
		TLS:          Variable("KAFKA_TLS"),
		CAFile:       Variable("KAFKA_TLS_CA"),
		CertFile:     Variable("KAFKA_TLS_CERT"),
		KeyFile:      Variable("KAFKA_TLS_KEY"),
		Mechanism:    Variable("KAFKA_SASL_MECHANISM"),
		User:         Variable("KAFKA_SASL_USER"),
		PasswordFile: Variable("KAFKA_SASL_PASSWORD_FILE"),
		ClientID:     Variable("KAFKA_CLIENT_ID"),
		Compression:  Variable("KAFKA_COMPRESSION"),
	}
}

// What errors call the settings.
const (
	caName           = "KAFKA_TLS_CA (--tls-ca)"
	certName         = "KAFKA_TLS_CERT (--tls-cert)"
	keyName          = "KAFKA_TLS_KEY (--tls-key)"
	passwordFileName = "KAFKA_SASL_PASSWORD_FILE (--sasl-password-file)" //nolint:gosec // the name of a setting
)

// Config reads the files and returns a config with Brokers, TLS, SASL, ClientID and Compression set.
// A kafka.SubscriberConfig takes the first four.
func (k Kafka) Config() (kafka.PublisherConfig, error) {
	if strings.Trim(k.Brokers, ", ") == "" {
		return kafka.PublisherConfig{}, errors.New("no brokers: set KAFKA_BROKERS (--brokers); 'millrace dev' starts one")
	}
	tlsConfig, tlsErr := k.tlsConfig()
	sasl, saslErr := k.sasl()
	if err := cmp.Or(tlsErr, saslErr); err != nil {
		return kafka.PublisherConfig{}, err
	}
	return kafka.PublisherConfig{
		Brokers: []string{k.Brokers}, TLS: tlsConfig, SASL: sasl, ClientID: k.ClientID, Compression: kafka.Compression(k.Compression),
	}, nil
}

func (k Kafka) tlsConfig() (*tls.Config, error) {
	wanted, err := strconv.ParseBool(cmp.Or(k.TLS, "false"))
	if err != nil {
		return nil, errors.New("KAFKA_TLS (--tls) must be true or false")
	}
	if !wanted && k.CAFile+k.CertFile+k.KeyFile == "" {
		return nil, nil
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if k.CAFile != "" {
		pem, err := readText(caName, k.CAFile)
		if err != nil {
			return nil, fmt.Errorf("%w: %.200q", err, k.CAFile) // authorities are no secret
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", caName, k.CAFile)
		}
	}
	if (k.CertFile == "") != (k.KeyFile == "") {
		return nil, fmt.Errorf("give %s and %s together", certName, keyName)
	}
	if k.CertFile != "" {
		if _, err := k.certificate(); err != nil {
			return nil, err
		}
		// Read for each connection, so that a renewed certificate needs no restart.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return k.certificate() }
	}
	return cfg, nil
}

func (k Kafka) certificate() (*tls.Certificate, error) {
	cert, certErr := readText(certName, k.CertFile)
	key, keyErr := readText(keyName, k.KeyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", certName, keyName, err)
	}
	return &pair, nil
}

func (k Kafka) sasl() (kafka.SASL, error) {
	password, err := Secret{Variable: PasswordVariable, Path: k.PasswordFile, PathName: passwordFileName}.Read()
	switch {
	case err != nil:
		return kafka.SASL{}, err
	case k.Mechanism+k.User+password == "":
		return kafka.SASL{}, nil
	case k.Mechanism == "":
		return kafka.SASL{}, errors.New("SASL credentials need KAFKA_SASL_MECHANISM (--sasl-mechanism): PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
	case strings.EqualFold(k.Mechanism, "OAUTHBEARER"):
		return kafka.SASL{}, errors.New("OAUTHBEARER needs a function that gets tokens, so set kafka.SASL.Token in your own program")
	case k.User == "":
		return kafka.SASL{}, errors.New("SASL needs KAFKA_SASL_USER (--sasl-user)")
	case password == "":
		return kafka.SASL{}, fmt.Errorf("SASL needs a password in %s, or in the file of %s", PasswordVariable, passwordFileName)
	}
	return kafka.SASL{Mechanism: k.Mechanism, User: k.User, Password: password}, nil
}
