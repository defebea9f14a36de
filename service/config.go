package service

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/internal/monitor"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// Off is the [Config.MetricsListen] that serves no metrics and no health checks.
const Off = "off"

// Config describes a service. Only Name is required.
type Config struct {
	// Name is the consumer's name, and starts the name of each consumer group. Claims, stored
	// messages and offsets are kept under it, so it must not change.
	Name string
	// Schema holds Millrace's tables; MILLRACE_SCHEMA if empty, or else millrace.DefaultSchema.
	Schema string
	// Topics are created at the start, if they do not exist.
	Topics []kafka.Topic

	// Pool is used in place of DATABASE_URL, and the service does not close it.
	Pool *pgxpool.Pool
	// NoMigrate is for a schema that another tool migrates.
	NoMigrate bool
	// NoRelay is for a schema whose relay runs elsewhere.
	NoRelay bool

	// Kafka configures the publisher, and gives subscribers their Brokers, TLS, SASL and ClientID. Without
	// Brokers, these come from KAFKA_BROKERS and the other variables, unless they are set here.
	Kafka kafka.PublisherConfig
	// Consumer configures the handlers. The service sets its Consumer and Schema.
	Consumer middleware.Config
	// Relay configures the relay. The service sets its Schema.
	Relay outbox.RelayConfig

	// Subscriber makes each handler's subscriber, in place of kafka.NewSubscriber(cfg). It can
	// change cfg first, say to keep a Group that the handler already has.
	Subscriber func(handler, topic string, cfg kafka.SubscriberConfig) (message.Subscriber, error)
	// Publisher takes the place of Kafka's, and the service does not close it. With Subscriber
	// too, the service itself needs no Kafka.
	Publisher message.Publisher

	// Listen is where the routes are served, if there are any; MILLRACE_LISTEN if empty, or else
	// 127.0.0.1:8080. A port alone means loopback, and ":8080" every interface.
	Listen string
	// Listener takes the place of Listen. Run closes it.
	Listener net.Listener
	// MetricsListen is where /metrics, /livez and /readyz are served, or [Off]; MILLRACE_METRICS_LISTEN
	// if empty, or else 127.0.0.1:9464, or a free port if that one is taken.
	MetricsListen string

	// DrainTimeout is how long each stage of the shutdown may take: requests, then handlers,
	// then sending the last events. It is 5 seconds if zero.
	DrainTimeout time.Duration
	// IgnoreSignals leaves SIGINT and SIGTERM to the program. Only its context then stops Run.
	IgnoreSignals bool
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

const (
	listenVariable = "MILLRACE_LISTEN"
	defaultListen  = "127.0.0.1:8080"
)

// resolve checks the config, and fills it in from the variables and the defaults.
func (cfg *Config) resolve() error {
	cfg.Name = setting.Unquote(cfg.Name)
	if cfg.Name == "" {
		return errors.New("set Config.Name, under which the service's progress is kept")
	}
	schema, err := pg.ParseSchema(cmp.Or(cfg.Schema, connect.Variable(connect.SchemaVariable)))
	if err != nil {
		return err
	}
	cfg.Schema = string(schema)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 5*time.Second)
	cfg.Kafka.Logger = cmp.Or(cfg.Kafka.Logger, cfg.Logger)
	cfg.Consumer.Logger = cmp.Or(cfg.Consumer.Logger, cfg.Logger)
	cfg.Relay.Logger = cmp.Or(cfg.Relay.Logger, cfg.Logger)
	return errors.Join(
		setting.CheckDuration("DrainTimeout", cfg.DrainTimeout, time.Millisecond),
		inherit("Consumer.Consumer", &cfg.Consumer.Consumer, cfg.Name),
		inherit("Consumer.Schema", &cfg.Consumer.Schema, cfg.Schema),
		inherit("Relay.Schema", &cfg.Relay.Schema, cfg.Schema),
		cfg.resolveAddresses(),
		cfg.resolveKafka(),
	)
}

// inherit gives a part the service's value for a setting, and refuses a different one.
func inherit(name string, field *string, value string) error {
	if *field != "" && *field != value {
		return fmt.Errorf("%s is %q, but the service's is %q: leave it empty", name, *field, value)
	}
	*field = value
	return nil
}

func (cfg *Config) resolveAddresses() (err error) {
	listen := cmp.Or(setting.Unquote(cfg.Listen), connect.Variable(listenVariable), defaultListen)
	cfg.Listen, err = monitor.Address(listenName, listen)
	if err != nil {
		return err
	}
	metrics := cmp.Or(setting.Unquote(cfg.MetricsListen), connect.Variable(monitor.Variable))
	if metrics == "" || strings.EqualFold(metrics, Off) {
		cfg.MetricsListen = strings.ToLower(metrics)
		return nil
	}
	cfg.MetricsListen, err = monitor.Address(metricsListenName, metrics)
	return err
}

// What errors call the addresses.
const (
	listenName        = "Config.Listen or " + listenVariable
	metricsListenName = "Config.MetricsListen or " + monitor.Variable
)

// usesKafka reports whether the service itself talks to Kafka.
func (cfg *Config) usesKafka() bool {
	return cfg.Publisher == nil || cfg.Subscriber == nil || len(cfg.Topics) > 0
}

func (cfg *Config) resolveKafka() error {
	if len(cfg.Kafka.Brokers) > 0 || !cfg.usesKafka() {
		return nil
	}
	variables := connect.KafkaFromEnv()
	if variables.Brokers == "" {
		return errors.New("no brokers: set KAFKA_BROKERS; 'millrace dev' starts one")
	}
	found, err := variables.Config()
	if err != nil {
		return err
	}
	cfg.Kafka.Brokers = found.Brokers
	cfg.Kafka.TLS = cmp.Or(cfg.Kafka.TLS, found.TLS)
	cfg.Kafka.ClientID = cmp.Or(cfg.Kafka.ClientID, found.ClientID)
	cfg.Kafka.Compression = cmp.Or(cfg.Kafka.Compression, found.Compression)
	if cfg.Kafka.SASL.Mechanism == "" && found.SASL.Mechanism != "" {
		cfg.Kafka.SASL = found.SASL
	}
	return nil
}
