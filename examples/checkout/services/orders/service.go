// Package orders takes orders over HTTP, and runs the saga that sees each one through.
package orders

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Tables creates the service's tables.
const Tables = `
	CREATE TABLE prices (
		product text PRIMARY KEY,
		cents   integer NOT NULL CHECK (cents > 0)
	);
	CREATE TABLE orders (
		id        uuid PRIMARY KEY,
		customer  text NOT NULL,
		lines     jsonb NOT NULL,
		cents     bigint NOT NULL,
		status    text NOT NULL,
		reason    text NOT NULL DEFAULT '',
		charge_id text
	)`

// Config is what the service needs besides its database and its subscriber.
type Config struct {
	// Schema is where Millrace's tables are; the default if empty.
	Schema string
	// Customer returns the authenticated customer of a request, or "".
	Customer func(*http.Request) string
	// ChargeTimeout is how long an order waits for its payment; a minute if zero.
	ChargeTimeout time.Duration
}

// Service has two parts, and both must be run.
type Service struct {
	// API serves POST /orders and GET /orders/{id}.
	API http.Handler
	// Router takes the other services' replies.
	Router *message.Router

	pool     *pgxpool.Pool
	customer func(*http.Request) string
	events   outbox.Writer
	checkout saga.Definition[order]
	sagas    *saga.Orchestrator
}

// New returns the service.
func New(pool *pgxpool.Pool, sub message.Subscriber, cfg Config) (*Service, error) {
	s := &Service{pool: pool, customer: cfg.Customer, events: outbox.Writer{Schema: cfg.Schema}}
	s.checkout = s.define(cfg.ChargeTimeout)

	var err error
	s.sagas, err = saga.NewOrchestrator(pool,
		saga.OrchestratorConfig{Consumer: "orders", ReplyTopic: contract.OrderReplies, Schema: cfg.Schema}, s.checkout)
	if err != nil {
		return nil, err
	}
	s.Router = message.NewDefaultRouter(watermill.NewSlogLogger(slog.Default()))
	s.sagas.Register(s.Router, sub)

	keys, err := httpkey.New(pool, httpkey.Config{Caller: cfg.Customer, Schema: cfg.Schema, MaxRequestBytes: 16 << 10})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /orders", keys.Handle(s.place))
	mux.HandleFunc("GET /orders/{id}", s.show)
	s.API = mux
	return s, nil
}
