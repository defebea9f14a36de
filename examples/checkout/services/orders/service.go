// Package orders takes orders over HTTP, and runs the saga that sees each one through.
package orders

import (
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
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

// Config is what the shop decides.
type Config struct {
	// Customer returns the authenticated customer of a request, or "".
	Customer func(*http.Request) string
	// ChargeTimeout is how long an order waits for its payment; a minute if zero.
	ChargeTimeout time.Duration
}

// Service is what the routes and the saga share.
type Service struct {
	pool     *pgxpool.Pool
	customer func(*http.Request) string
	events   outbox.Writer
	checkout saga.Definition[order]
	sagas    *saga.Orchestrator
}

// Register adds the saga, and the routes POST /orders and GET /orders/{id}.
func Register(svc *service.Service, cfg Config) (err error) {
	s := &Service{pool: svc.Pool(), customer: cfg.Customer, events: svc.Outbox()}
	s.checkout = s.define(cfg.ChargeTimeout)
	s.sagas, err = svc.Orchestrator(saga.OrchestratorConfig{ReplyTopic: contract.OrderReplies}, s.checkout)
	if err != nil {
		return err
	}
	svc.Route("POST /orders", svc.Idempotent(httpkey.Config{Caller: cfg.Customer, MaxRequestBytes: 16 << 10}, s.place))
	svc.Route("GET /orders/{id}", http.HandlerFunc(s.show))
	return nil
}
