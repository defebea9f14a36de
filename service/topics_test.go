package service_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/kafka"
)

func TestDeclaredTopicsAreCreatedAndMissingOnesNamed(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.CreateTopics("there", "undeclared")
	cfg := w.config()
	cfg.Topics = []kafka.Topic{{Name: "there", Partitions: 1}, {Name: "plain"}, {Name: "set", Partitions: 2, Settings: map[string]string{"retention.ms": "60000"}}}
	svc := w.service(cfg)
	for _, topic := range []string{"plain", "undeclared", "wrongly-spelt"} {
		svc.Handle(topic, topic, ignore)
	}
	w.start(svc.Run)
	require.Equal(t, "wrongly-spelt", w.awaitLog(`list it in Config.Topics" topic=(\S+)`))

	found, err := w.kafkaAdmin().ListTopics(t.Context())
	require.NoError(t, err)
	partitions := map[string]int{}
	for name, topic := range found {
		partitions[name] = len(topic.Partitions)
	}
	require.Equal(t, map[string]int{"there": 3, "undeclared": 3, "plain": 6, "set": 2}, partitions)
	info, err := w.Publisher().(*kafka.Publisher).DescribeTopic(t.Context(), "set")
	require.NoError(t, err)
	require.Equal(t, time.Minute, info.Retention)
}

func TestATopicThatCannotBeCreatedEndsTheStart(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for want, topic := range map[string]kafka.Topic{
		"INVALID_REPLICATION_FACTOR": {Name: "orders", Replicas: 3},
		"not a legal topic name":     {Name: "new orders"},
		"must be from 0 to":          {Name: "orders", Partitions: -1},
	} {
		cfg := w.config()
		cfg.Topics = []kafka.Topic{topic}
		require.ErrorContains(t, w.service(cfg).Run(t.Context()), want)
	}
}

func TestRequestsAreTakenWhileKafkaCannotCreateTheTopics(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	broker, err := devstack.StartFakeKafka()
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	w.Brokers = broker.Brokers
	var mended atomic.Bool
	broker.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
		response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: "orders", ErrorCode: kerr.RequestTimedOut.Code}}
		return response, nil, !mended.Load()
	})
	cfg := w.config()
	cfg.Topics, cfg.MetricsListen = topics("orders"), "0"
	svc := w.service(cfg)
	svc.Handle("ship", "orders", ignore)
	svc.Route("POST /", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_ = svc.InTx(r.Context(), func(ctx context.Context, tx pgx.Tx) error { return announce(ctx, tx, "orders", "") })
	}))
	w.start(svc.Run)
	w.awaitLog("waiting for Kafka")
	call("POST", w.routesURL())
	require.Len(t, w.Events("orders"), 1)
	status, _ := call("GET", w.metricsURL()+"/readyz")
	require.Equal(t, http.StatusOK, status)

	mended.Store(true)
	w.WaitFor(func() bool { return w.Int(`SELECT count(*) FROM millrace.processed_events`) == 1 })
	found, err := w.kafkaAdmin().ListTopics(t.Context())
	require.NoError(t, err)
	require.Len(t, found["orders"].Partitions, 1, "the relay had the broker create it")
}
