package service_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

func TestTheCommandsVariablesAreRead(t *testing.T) {
	w := newWorld(t)
	broker, err := devstack.StartFakeKafka(kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "shop", "a secret"))
	require.NoError(t, err)
	t.Cleanup(broker.Close)
	for name, value := range map[string]string{
		"DATABASE_URL": `"` + w.URL + `"`, "MILLRACE_SCHEMA": "Shop", "MILLRACE_METRICS_LISTEN": "OFF", "KAFKA_BROKERS": broker.Brokers[0],
		"KAFKA_SASL_MECHANISM": "SCRAM-SHA-256", "KAFKA_SASL_USER": "shop", "KAFKA_SASL_PASSWORD": "a secret",
	} {
		t.Setenv(name, value+"\r\n")
	}
	svc := w.service(service.Config{Name: "shop", Topics: topics("orders"), Logger: w.config().Logger})
	require.EqualValues(t, 16, svc.Pool().Config().MaxConns)
	svc.Handle("ship", "orders", ignore)
	stop, wait := w.start(svc.Run)
	w.Exec(`SELECT shop.enqueue(topic => 'orders', key => 'k', payload => 'x'::bytea)`)
	w.WaitFor(func() bool { return w.Int(`SELECT count(*) FROM shop.processed_events`) == 1 })
	stop()
	require.NoError(t, wait())
	require.ErrorContains(t, svc.Pool().Ping(t.Context()), "closed")
	require.NotContains(t, w.logged(), "serving")
}

func TestTheURLCanSizeThePool(t *testing.T) {
	w := newWorld(t)
	separator := " "
	if strings.Contains(w.URL, "://") {
		separator = map[bool]string{true: "&", false: "?"}[strings.Contains(w.URL, "?")]
	}
	t.Setenv("DATABASE_URL", w.URL+separator+"pool_max_conns=5")
	cfg := w.config()
	cfg.Pool = nil
	require.EqualValues(t, 5, w.service(cfg).Pool().Config().MaxConns)
}

func TestABadConfigIsExplained(t *testing.T) {
	w := newWorld(t)
	t.Setenv("DATABASE_URL", "")
	t.Setenv("KAFKA_BROKERS", " ")
	for want, spoil := range map[string]func(*service.Config){
		"set DATABASE_URL and KAFKA_BROKERS; 'millrace dev'": func(c *service.Config) { c.Pool = nil },
		"set KAFKA_BROKERS; 'millrace dev'":                  func(c *service.Config) { c.Kafka.Brokers = nil },
		"set Config.Name":                                    func(c *service.Config) { c.Name = " " },
		"schema name":                                        func(c *service.Config) { c.Schema = "my shop" },
		"a unit such as time.Second":                         func(c *service.Config) { c.DrainTimeout = 30 },
		`MILLRACE_LISTEN is "localhost"`:                     func(c *service.Config) { c.Listen = "localhost" },
		`MILLRACE_METRICS_LISTEN is "no"`:                    func(c *service.Config) { c.MetricsListen = "no" },
		`Relay.Schema is "other"`:                            func(c *service.Config) { c.Relay = outbox.RelayConfig{Schema: "other"} },
		`Consumer.Consumer is "other"`:                       func(c *service.Config) { c.Consumer = middleware.Config{Consumer: "other"} },
	} {
		cfg := w.config()
		spoil(&cfg)
		_, err := service.New(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, w.Pool.Ping(t.Context()), "a pool that was brought stays open")
}

func TestAServiceLinksNoDevelopmentServer(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "franz-go")
	for _, heavy := range []string{"devstack", "kfake", "embedded-postgres", "cobra", "sarama", "testify"} {
		require.NotContains(t, string(deps), heavy)
	}
}
