package kafka_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func selfSigned(t *testing.T) (server, client *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}, &tls.Config{RootCAs: roots}
}

func TestEachSASLMechanismOverTLS(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"plain", "Scram-Sha-256", "SCRAM-SHA-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			server, client := selfSigned(t)
			b, _ := fakeBroker(t, 1, kfake.TLS(server), kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "ann", "right-secret"))
			auth := kafka.SASL{Mechanism: mechanism, User: "ann", Password: "right-secret"}
			require.NoError(t, b.publisher(kafka.PublisherConfig{TLS: client, SASL: auth}).Publish("orders", message.NewMessage("1", []byte("a1"))))
			_, messages := b.subscribe("orders", kafka.SubscriberConfig{TLS: client, SASL: auth})
			take(t, messages, "a1")

			var log logbook
			auth.Password = "wrong-secret"
			err := b.publisher(kafka.PublisherConfig{TLS: client, SASL: auth, Timeout: 2 * time.Second, Logger: log.logger()}).
				Publish("orders", message.NewMessage("2", nil))
			require.ErrorContains(t, err, "SASL")
			require.NotErrorIs(t, err, outbox.ErrRefused)
			require.NotContains(t, err.Error()+log.String(), "secret")
		})
	}
}

// demandBearer teaches the cluster OAUTHBEARER, which it does not have. It lets in
// clients whose first message is want.
func demandBearer(cluster *kfake.Cluster, want string) (admitted *atomic.Int32) {
	admitted = new(atomic.Int32)
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		return r.ResponseKind(), nil, r.(*kmsg.SASLHandshakeRequest).Mechanism == "OAUTHBEARER"
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		answer := r.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if string(r.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes) == want {
			admitted.Add(1)
		} else {
			answer.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return answer, nil, true
	})
	return admitted
}

func TestBearerTokenIsAskedForAndSent(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	admitted := demandBearer(cluster, "n,,\x01auth=Bearer right-secret\x01logicalCluster=one\x01\x01")
	bearer := func(token string, err error) kafka.SASL {
		return kafka.SASL{
			Mechanism: "OAuthBearer", Extensions: map[string]string{"logicalCluster": "one"},
			Token: func(context.Context) (string, error) { return token, err },
		}
	}
	right := bearer("right-secret\n", nil)
	require.NoError(t, b.publisher(kafka.PublisherConfig{SASL: right}).Publish("orders", message.NewMessage("1", []byte("a1"))))
	byPublisher := admitted.Load()
	require.Positive(t, byPublisher)
	_, messages := b.subscribe("orders", kafka.SubscriberConfig{SASL: right})
	take(t, messages, "a1")
	require.Greater(t, admitted.Load(), byPublisher)

	for cause, auth := range map[string]kafka.SASL{
		"SASL_AUTHENTICATION_FAILED":         bearer("wrong-secret", nil),
		"get a SASL token: context deadline": bearer("", context.DeadlineExceeded),
	} {
		var log logbook
		err := b.publisher(kafka.PublisherConfig{SASL: auth, Timeout: time.Second, Logger: log.logger()}).Publish("orders", message.NewMessage("2", nil))
		require.ErrorContains(t, err, cause)
		require.NotErrorIs(t, err, outbox.ErrRefused)
		b.subscribe("orders", kafka.SubscriberConfig{SASL: auth, Logger: log.logger()})
		log.await(t, cause)
		require.NotContains(t, err.Error()+log.String(), "secret")
	}
}

func TestUntrustedCertificateIsNamed(t *testing.T) {
	t.Parallel()
	server, _ := selfSigned(t)
	b, _ := fakeBroker(t, 1, kfake.TLS(server))
	_, strange := selfSigned(t)
	err := b.publisher(kafka.PublisherConfig{TLS: strange, Timeout: 2 * time.Second}).Publish("orders", message.NewMessage("1", nil))
	require.ErrorContains(t, err, "certificate")

	var log logbook
	b.subscribe("orders", kafka.SubscriberConfig{TLS: strange, Logger: log.logger()})
	log.await(t, "certificate")
}

func TestPasswordIsNeverPrinted(t *testing.T) {
	t.Parallel()
	auth := kafka.SASL{Mechanism: "PLAIN", User: "ann", Password: "secret"}
	b := sharedBroker(t)
	var log logbook
	for _, v := range []any{
		auth, &auth,
		kafka.PublisherConfig{SASL: auth},
		&kafka.SubscriberConfig{SASL: auth},
		b.publisher(kafka.PublisherConfig{SASL: auth}), b.subscriber(kafka.SubscriberConfig{SASL: auth}),
	} {
		_, _ = fmt.Fprintf(&log, "%v %+[1]v %#[1]v", v)
		log.logger().Info("text", "value", v)
		slog.New(slog.NewJSONHandler(&log, nil)).Info("json", "value", v)
	}
	require.Contains(t, log.String(), "ann")
	require.NotContains(t, log.String(), "secret")
}
