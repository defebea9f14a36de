package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/examples/checkout/services/inventory"
	"github.com/millrace-go/millrace/examples/checkout/services/notifications"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/examples/checkout/services/payments"
	"github.com/millrace-go/millrace/examples/internal/sandbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/outbox"
)

var parts = []string{"orders", "inventory", "payments", "notifications", "relay"}

// connections add up to about half of what PostgreSQL allows by default. A payment
// keeps its connection while it waits for the gateway.
var connections = map[string]int32{"orders": 8, "inventory": 4, "payments": 20, "notifications": 3, "relay": 3, "gateway": 4}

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
	if part == "relay" {
		return s.runRelay(ctx, pool)
	}
	inner, err := s.subscriber(part)
	if err != nil {
		return err
	}
	defer inner.Close()
	sub := ownTopics{inner, s.Address}

	var router *message.Router
	switch part {
	case "orders":
		return s.runOrders(ctx, pool, sub, listener)
	case "inventory":
		router, err = inventory.NewRouter(pool, s.Schema, sub)
	case "notifications":
		router, err = notifications.NewRouter(pool, s.Schema, sub)
	case "payments":
		var outside *pgxpool.Pool
		if outside, err = s.Connect(ctx, connections["gateway"]); err != nil {
			return err
		}
		defer outside.Close()
		router, err = payments.NewRouter(pool, s.Schema, sub, gateway{outside, s.ChargeTimeout + 500*time.Millisecond, s.Chaos})
	}
	if err != nil {
		return err
	}
	return router.Run(ctx)
}

func (s shop) subscriber(part string) (message.Subscriber, error) {
	if part != "notifications" {
		return kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: s.Brokers, Group: s.Name(part), SessionTimeout: s.SessionTimeout})
	}
	// This is watermill-kafka's own subscriber. The service cannot tell the difference.
	settings := sarama.NewConfig()
	settings.Consumer.Group.Session.Timeout, settings.Consumer.Group.Heartbeat.Interval = s.SessionTimeout, s.SessionTimeout/4
	return wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: s.Brokers, Group: s.Name(part), Sarama: settings})
}

func (s shop) runRelay(ctx context.Context, pool *pgxpool.Pool) error {
	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: s.Brokers})
	if err != nil {
		return err
	}
	defer pub.Close()
	relay, err := outbox.NewRelay(pool, repeater{pub, s.Address}, outbox.RelayConfig{Schema: s.Schema, Lease: s.SessionTimeout})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func (s shop) runOrders(ctx context.Context, pool *pgxpool.Pool, sub message.Subscriber, listener net.Listener) error {
	service, err := orders.New(pool, sub, orders.Config{Schema: s.Schema, Customer: customer, ChargeTimeout: s.ChargeTimeout})
	if err != nil {
		return err
	}
	server := &http.Server{Handler: service.API, ReadTimeout: time.Minute}
	running, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if s.Serve {
		pages, handler, err := withDashboard(service.API, pool, s.Schema, s.DashboardToken)
		if err != nil {
			return err
		}
		server.Handler = handler
		running.Go(func() error { return pages.Run(ctx) })
	}
	running.Go(func() error { return service.Router.Run(ctx) })
	running.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return running.Wait()
}

// customer stands in for authentication, and believes whatever it is told.
func customer(r *http.Request) string {
	return cmp.Or(strings.ToValidUTF8(r.Header.Get("Customer"), "?"), "guest")
}
