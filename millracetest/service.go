package millracetest

import (
	"cmp"
	"context"
	"database/sql"
	"net"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver of ServeSQL
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/service"
)

// Served is a service that is running in a test.
type Served struct {
	// URL is where its routes are served, with no slash at the end.
	URL string
	// Stop shuts it down and waits, as the end of the test does. An error from its Run fails the test.
	Stop func()
}

// Serve runs a whole service, relay included, on the test's database and broker until the test ends.
// add registers the service's handlers and routes. Topics that it consumes are created. Several services
// can run in one Env.
//
// Serve replaces cfg's database, schema, brokers and addresses, and leaves signals alone.
func (e *Env) Serve(cfg service.Config, add func(*service.Service) error) Served {
	e.t.Helper()
	cfg = e.serviceConfig(cfg)
	cfg.Pool = e.Pool
	svc, err := service.New(e.t.Context(), cfg)
	require.NoError(e.t, err)
	return serve(e, svc, cfg.Listener, add)
}

// ServeSQL is [Env.Serve] for a service on database/sql. add gets its database too.
func (e *Env) ServeSQL(cfg service.Config, add func(*service.SQL, *sql.DB) error) Served {
	e.t.Helper()
	db, err := sql.Open("pgx", e.URL)
	require.NoError(e.t, err)
	e.t.Cleanup(func() { assert.NoError(e.t, db.Close()) })
	db.SetMaxOpenConns(int(e.Pool.Config().MaxConns))
	cfg = e.serviceConfig(cfg)
	svc, err := service.NewSQL(e.t.Context(), db, cfg)
	require.NoError(e.t, err)
	return serve(e, svc, cfg.Listener, func(svc *service.SQL) error { return add(svc, db) })
}

func (e *Env) serviceConfig(cfg service.Config) service.Config {
	e.t.Helper()
	listener, err := new(net.ListenConfig).Listen(e.t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(e.t, err)
	e.t.Cleanup(func() { _ = listener.Close() })
	cfg.Listener, cfg.MetricsListen, cfg.IgnoreSignals = listener, service.Off, true
	cfg.Pool, cfg.Schema, cfg.Logger = nil, millrace.DefaultSchema, cmp.Or(cfg.Logger, e.Logger)
	cfg.Kafka.Brokers, cfg.Kafka.TLS, cfg.Kafka.SASL = e.Brokers, nil, kafka.SASL{}

	// The test's broker is a single one.
	cfg.Topics = slices.Clone(cfg.Topics)
	for i := range cfg.Topics {
		cfg.Topics[i].Replicas = 1
	}
	own := cfg.Subscriber
	cfg.Subscriber = func(handler, topic string, subscriber kafka.SubscriberConfig) (message.Subscriber, error) {
		if err := devstack.CreateTopics(context.Background(), e.Brokers, partitions, topic); err != nil {
			return nil, err
		}
		if own != nil {
			return own(handler, topic, subscriber)
		}
		return kafka.NewSubscriber(subscriber)
	}
	return cfg
}

func serve[T any](e *Env, svc *service.Of[T], listener net.Listener, add func(*service.Of[T]) error) Served {
	e.t.Helper()
	e.t.Cleanup(svc.Close)
	require.NoError(e.t, add(svc))
	e.running.Store(true)

	ctx, cancel := context.WithCancel(context.Background())
	returned := make(chan error, 1)
	go func() { returned <- svc.Run(ctx) }()
	select {
	case err := <-returned:
		cancel()
		e.t.Fatalf("millracetest: the service did not start: %v", err)
	case <-svc.Router().Running():
	}
	stop := sync.OnceFunc(func() {
		cancel()
		assert.NoError(e.t, <-returned, "millracetest: the service failed")
	})
	e.t.Cleanup(stop)
	return Served{URL: "http://" + listener.Addr().String(), Stop: stop}
}
