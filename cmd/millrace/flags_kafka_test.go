package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
)

const password = " hunter2 "

// securedKafka demands a client certificate and SASL. One self-signed
// certificate serves as the authority and on both sides.
type securedKafka struct {
	brokers           []string
	tls               *tls.Config
	certFile, keyFile string
}

func writeFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func startSecuredKafka(t *testing.T, mechanism string) securedKafka {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	k := securedKafka{
		certFile: writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		keyFile:  writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	pair, err := tls.LoadX509KeyPair(k.certFile, k.keyFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	k.tls = &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}

	broker, err := devstack.StartFakeKafka(kfake.TLS(k.tls), kfake.EnableSASL(), kfake.SeedTopics(1, "orders"),
		kfake.Superuser(mechanism, "relay", password), kfake.Superuser("PLAIN", "reader", "reader"))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	k.brokers = broker.Brokers
	return k
}

func TestRelayWithTLSAndSASL(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			db, k := testenv.DB(t), startSecuredKafka(t, mechanism)
			reader := []kgo.Opt{kgo.DialTLSConfig(k.tls), kgo.SASL(plain.Auth{User: "reader", Pass: "reader"}.AsMechanism())}

			enqueue(t, db, "orders", "by flags")
			relay := startRelay(t, db, k.brokers, nil,
				"--tls-ca", k.certFile, "--tls-cert", k.certFile, "--tls-key", k.keyFile,
				"--sasl-mechanism", mechanism, "--sasl-user", "relay", "--sasl-password-file", writeFile(t, []byte(password+"\r\n")))
			require.Equal(t, "by flags", string(consume(t, k.brokers, "orders", 1, reader...)[0].Key))
			relay.stop(t, syscall.SIGTERM)

			enqueue(t, db, "orders", "by variables")
			relay = startRelay(t, db, k.brokers, []string{
				"KAFKA_TLS_CA=" + k.certFile, "KAFKA_TLS_CERT=" + k.certFile, "KAFKA_TLS_KEY=" + k.keyFile,
				"KAFKA_SASL_MECHANISM=" + mechanism, "KAFKA_SASL_USER=relay", "KAFKA_SASL_PASSWORD=" + password,
			}, "--log-level", "debug")
			require.Equal(t, "by variables", string(consume(t, k.brokers, "orders", 2, reader...)[1].Key))
			relay.stop(t, syscall.SIGTERM)
			require.NotContains(t, relay.stderr.String(), "hunter2")
		})
	}
}

func TestRelayKeepsEventsWhenItCannotAuthenticate(t *testing.T) {
	t.Parallel()
	k := startSecuredKafka(t, "PLAIN")
	for logged, args := range map[string][]string{ // kfake answers a wrong password by hanging up
		"x509":           {"--tls"},
		"could not send": {"--tls-ca", k.certFile, "--tls-cert", k.certFile, "--tls-key", k.keyFile},
	} {
		t.Run(logged, func(t *testing.T) {
			t.Parallel()
			db := testenv.DB(t)
			enqueue(t, db, "orders", "order-1")
			relay := startRelay(t, db, k.brokers, []string{"KAFKA_SASL_PASSWORD=hunter2 is wrong"},
				append(args, "--sasl-mechanism", "plain", "--sasl-user", "relay", "--drain-timeout", "100ms")...)
			relay.stderr.await(t, logged)
			relay.stop(t, syscall.SIGTERM)
			require.NotContains(t, relay.stderr.String(), "hunter2")
			require.EqualValues(t, 1, db.Int(t, "SELECT count(*) FROM {schema}.outbox_pending WHERE NOT parked"))
		})
	}
}
