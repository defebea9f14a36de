package demo

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/examples/checkout/services/inventory"
	"github.com/millrace-go/millrace/examples/checkout/services/notifications"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/examples/checkout/services/payments"
	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/service"
)

var parts = []string{"orders", "inventory", "payments", "notifications", "relay"}

// connections add up to about a quarter of what PostgreSQL allows by default.
var connections = map[string]int32{"orders": 8, "inventory": 4, "payments": 4, "notifications": 3, "relay": 3, "gateway": 4}

// shop is all that a part needs to start, in this process or another.
type shop struct {
	sandbox.Address
	ChargeTimeout time.Duration
	// SessionTimeout is how long a part that was killed is waited for.
	SessionTimeout time.Duration
	Chaos, Serve   bool
	// DashboardToken stays the same when orders is killed and started again.
	DashboardToken string
}

// run is what would be one part's main function. Only orders uses the listener.
func (s shop) run(ctx context.Context, part string, listener net.Listener) error {
	if err := s.connectAndRun(ctx, part, listener); err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w", part, err)
	}
	return nil
}

func (s shop) connectAndRun(ctx context.Context, part string, listener net.Listener) error {
	pool, err := s.Connect(ctx, connections[part])
	if err != nil {
		return err
	}
	defer pool.Close()
	// outside is the card gateway's own database. It does not connect until it is used.
	outside, err := s.Connect(ctx, connections["gateway"])
	if err != nil {
		return err
	}
	defer outside.Close()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: s.Brokers})
	if err != nil {
		return err
	}
	defer publisher.Close()

	// A service on its own needs only Name. The rest keeps to this run's schema and topics, sends
	// duplicates, and makes the relay a part that can be killed.
	cfg := service.Config{
		Name: part, Schema: s.Schema, Pool: pool,
		Subscriber: s.subscriber, Publisher: repeater{publisher, s.Address},
		NoRelay: part != "relay", Relay: outbox.RelayConfig{Lease: s.SessionTimeout},
		MetricsListen: service.Off, IgnoreSignals: true,
	}
	if part == "orders" {
		cfg.Listener = listener
	}
	svc, err := service.New(ctx, cfg)
	if err != nil {
		return err
	}
	defer svc.Close()
	if err := s.register(svc, part, outside); err != nil {
		return err
	}
	return svc.Run(ctx)
}

func (s shop) register(svc *service.Service, part string, outside *pgxpool.Pool) error {
	switch part {
	case "orders":
		if s.Serve {
			if err := addDashboard(svc, s.DashboardToken); err != nil {
				return err
			}
		}
		return orders.Register(svc, orders.Config{Customer: customer, ChargeTimeout: s.ChargeTimeout})
	case "inventory":
		return inventory.Register(svc)
	case "notifications":
		return notifications.Register(svc)
	case "payments":
		return payments.Register(svc, gateway{outside, s.ChargeTimeout + 500*time.Millisecond, s.Chaos})
	}
	return nil // the relay has no handlers
}

func (s shop) subscriber(handler, _ string, cfg kafka.SubscriberConfig) (message.Subscriber, error) {
	cfg.Brokers, cfg.Group, cfg.SessionTimeout = s.Brokers, s.Name(cfg.Group), s.SessionTimeout
	if handler != "notify" {
		sub, err := kafka.NewSubscriber(cfg)
		return ownTopics{sub, s.Address}, err
	}
	// This is watermill-kafka's own subscriber. The service cannot tell the difference.
	settings := sarama.NewConfig()
	settings.Consumer.Group.Session.Timeout, settings.Consumer.Group.Heartbeat.Interval = s.SessionTimeout, s.SessionTimeout/4
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: cfg.Brokers, Group: cfg.Group, Sarama: settings})
	return ownTopics{sub, s.Address}, err
}

// customer stands in for authentication, and believes whatever it is told.
func customer(r *http.Request) string {
	return cmp.Or(strings.ToValidUTF8(r.Header.Get("Customer"), "?"), "guest")
}
