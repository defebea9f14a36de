//go:build apachekafka

package kafka_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// The ACLs here are those that docs/kafka.md lists, and no more.
func TestEachPartWorksWithTheACLsThatTheDocsList(t *testing.T) {
	t.Setenv("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1") // starts sooner
	users := map[string]string{}
	for _, name := range []string{"publisher", "relay", "unfenced", "upgraded", "consumer", "operator", "nobody"} {
		users[name] = "secret"
	}
	server, err := devstack.StartApacheKafka(t.Context(), devstack.ApacheKafkaConfig{Users: users})
	require.NoError(t, err)
	t.Cleanup(server.Close)
	root := broker{t, server.Brokers}
	admin := root.admin()
	require.NoError(t, devstack.CreateTopics(t.Context(), server.Brokers, 1, "shop.orders", "shop.audit"))
	_, err = admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"cleanup.policy": new("compact")}, "shop.state")
	require.NoError(t, err)

	topics := func(ops ...kadm.ACLOperation) *kadm.ACLBuilder {
		return kadm.NewACLs().Topics("shop.").Operations(ops...)
	}
	grants := map[string][]*kadm.ACLBuilder{
		"publisher": {topics(kadm.OpWrite)},
		"relay":     {topics(kadm.OpWrite, kadm.OpDescribeConfigs), kadm.NewACLs().TransactionalIDs("millrace-shop.state-").Operations(kadm.OpWrite)},
		"unfenced":  {topics(kadm.OpWrite, kadm.OpDescribeConfigs)},
		"upgraded":  {topics(kadm.OpWrite)},
		"consumer":  {topics(kadm.OpRead), kadm.NewACLs().Groups("billing").Operations(kadm.OpRead)},
		"operator":  {topics(kadm.OpAlter, kadm.OpDescribeConfigs), kadm.NewACLs().Groups("billing").Operations(kadm.OpDescribe)},
	}
	for user, acls := range grants {
		for _, acl := range acls {
			_, err := admin.CreateACLs(t.Context(), acl.Allow("User:"+user).AllowHosts().ResourcePatternType(kmsg.ACLResourcePatternTypePrefixed))
			require.NoError(t, err)
		}
	}
	require.Eventually(t, func() bool {
		all := kadm.NewACLs().AnyResource().Allow().AllowHosts().Operations().ResourcePatternType(kadm.ACLPatternAny)
		found, err := admin.DescribeACLs(t.Context(), all)
		return err == nil && len(found) == 1 && len(found[0].Described) == 12
	}, patience, 20*time.Millisecond)

	login := func(user string) kafka.SASL { return kafka.SASL{Mechanism: "PLAIN", User: user, Password: "secret"} }
	as := func(t *testing.T, user string, cfg kafka.PublisherConfig) *kafka.Publisher {
		cfg.SASL = login(user)
		return broker{t, server.SASLBrokers}.publisher(cfg)
	}
	// relay sends an event, and returns why it was refused, or "" if it was sent.
	relay := func(t *testing.T, publisher *kafka.Publisher, topic string) (refusal string) {
		db := testenv.DB(t)
		db.Exec(t, `SELECT {schema}.enqueue('`+topic+`', 'x', 'k')`)
		r, err := outbox.NewRelay(db.Pool, publisher, outbox.RelayConfig{Schema: db.Schema, Logger: testenv.Logger(t)})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		done := inBackground(func() error { return r.Run(ctx) })
		defer func() { stop(); require.NoError(t, <-done) }()
		require.Eventually(t, func() bool {
			var pending int
			err := db.Pool.QueryRow(ctx, db.SQL(`SELECT count(*), coalesce(min(error), '') FROM {schema}.outbox_pending`)).Scan(&pending, &refusal)
			return err == nil && (pending == 0 || strings.Contains(refusal, "refused"))
		}, patience, 20*time.Millisecond)
		return refusal
	}

	t.Run("publisher", func(t *testing.T) {
		pub := as(t, "publisher", kafka.PublisherConfig{})
		require.NoError(t, pub.Publish("shop.orders", keyed("1", "k", nil)))
		require.ErrorContains(t, pub.Publish("shop.missing", keyed("1", "k", nil)), "grant this user Create")
		require.ErrorContains(t, as(t, "nobody", kafka.PublisherConfig{}).Publish("shop.orders", keyed("1", "k", nil)), "grant this user Write")
	})
	t.Run("a user who may write nothing is refused", func(t *testing.T) {
		err := as(t, "consumer", kafka.PublisherConfig{}).Publish("shop.orders", keyed("1", "k", nil))
		require.ErrorIs(t, err, outbox.ErrRefused)
		require.ErrorContains(t, err, "grant this user Write")
	})
	t.Run("relay", func(t *testing.T) {
		require.Empty(t, relay(t, as(t, "relay", kafka.PublisherConfig{}), "shop.state"))
		unfenced := as(t, "unfenced", kafka.PublisherConfig{})
		require.Empty(t, relay(t, unfenced, "shop.audit"))
		require.Contains(t, relay(t, unfenced, "shop.state"), "Write on the transactional ids")
	})
	t.Run("a relay that has only Write works and warns", func(t *testing.T) {
		var log logbook
		require.Empty(t, relay(t, as(t, "upgraded", kafka.PublisherConfig{Logger: log.logger()}), "shop.audit"))
		log.await(t, "grant this user DescribeConfigs")
	})
	t.Run("consumer and operator", func(t *testing.T) {
		_, messages := broker{t, server.SASLBrokers}.subscribe("shop.orders", kafka.SubscriberConfig{Group: "billing", SASL: login("consumer")})
		testenv.Await(t, messages).Ack()
		operator := as(t, "operator", kafka.PublisherConfig{})
		topic, err := operator.DescribeTopic(t.Context(), "shop.state")
		require.NoError(t, err)
		require.True(t, topic.Compacted)
		groups, err := operator.TopicGroups(t.Context(), "shop.orders")
		require.NoError(t, err)
		require.Equal(t, []string{"billing"}, groups)
		require.NoError(t, operator.GrowTopic(bounded(t), "shop.orders", 2))
		require.NoError(t, operator.AwaitGroups(bounded(t), "shop.orders", groups, nil))
	})
}
