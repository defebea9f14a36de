// Package shop is the service that is upgraded. The same code runs on the released version, to
// fill a database, and on this one, to finish the work. So it may use only the released public API.
package shop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

// Tables are the shop's own. Each handler and step adds a row to effects.
// The table on_broker has every record that the broker took before the upgrade.
const Tables = `
CREATE TABLE effects (n serial PRIMARY KEY, key text NOT NULL, what text NOT NULL);
CREATE TABLE on_broker (n serial PRIMARY KEY, id text, topic text, key bytea, header_names text[], header_values text[], payload bytea);`

// The topics. Webhooks is in the inbox, and not on the broker.
const (
	Orders   = "orders"
	Invoices = "invoices"
	Commands = "commands"
	Replies  = "replies"
	Webhooks = "webhooks"
)

// The consumer of Orders, Invoices and Webhooks, and the participant.
const (
	Billing   = "billing"
	Warehouse = "warehouse"
)

// slowRetries keep a failed message stored until after the upgrade.
var slowRetries = inbox.Policy{MinBackoff: time.Hour, MaxBackoff: time.Hour}

// Shop is the handlers of events, sagas and requests.
type Shop struct {
	Sagas *saga.Orchestrator

	// faulty makes some events and steps fail, as they did before the upgrade.
	faulty      bool
	once        *middleware.Once
	participant *saga.Participant
	keys        *httpkey.Keys[pgx.Tx]
}

// New returns the shop, on the default schema.
func New(pool *pgxpool.Pool, log *slog.Logger, faulty bool) (*Shop, error) {
	s := &Shop{faulty: faulty}
	var errs [4]error
	s.once, errs[0] = middleware.New(pool, middleware.Config{Consumer: Billing, Inbox: slowRetries, Logger: log})
	s.Sagas, errs[1] = saga.NewOrchestrator(pool, saga.OrchestratorConfig{
		Consumer: "shop", ReplyTopic: Replies, Inbox: inbox.Policy{MaxAttempts: 1}, Logger: log,
	}, s.Order(), s.RushOrder())
	s.participant, errs[2] = saga.NewParticipant(pool, saga.ParticipantConfig{Consumer: Warehouse, Inbox: slowRetries, Logger: log}, s.commandHandlers()...)
	s.keys, errs[3] = httpkey.New(pool, httpkey.Config{Caller: func(*http.Request) string { return "ann" }, Logger: log})
	return s, cmp.Or(errs[:]...)
}

// Register adds the handlers of the broker's topics. Each gets a subscriber for a group of its own.
func (s *Shop) Register(router *message.Router, subscriber func(group string) message.Subscriber) {
	router.AddConsumerHandler("charge", Orders, s.once.Subscriber(subscriber("charge")), s.once.Handle(s.handle))
	router.AddConsumerHandler("file", Invoices, s.once.Subscriber(subscriber("file")), s.once.Handle(s.handle))
	s.Sagas.Register(router, subscriber("shop"))
	s.participant.Register(router, subscriber(Warehouse))
}

// RegisterWebhooks adds the handler of what an inbox.Publisher has stored.
func (s *Shop) RegisterWebhooks(router *message.Router, stored *inbox.Subscriber) {
	router.AddConsumerHandler("receive", Webhooks, stored, s.once.Handle(s.handle))
}

func (s *Shop) handle(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	what := string(msg.Payload)
	switch {
	case s.faulty && strings.HasPrefix(what, "dead"):
		return inbox.Permanent(errors.New("the account is closed"))
	case s.faulty && strings.HasPrefix(what, "retrying"):
		return errors.New("the account is busy")
	}
	return record(ctx, tx, millrace.Key(msg), what)
}

// Post sends a request with an Idempotency-Key to the shop's API.
func (s *Shop) Post(ctx context.Context, key, product string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, "/orders", strings.NewReader("product="+product))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set(httpkey.Header, key)
	response := httptest.NewRecorder()
	s.keys.Handle(func(w http.ResponseWriter, r *http.Request, tx pgx.Tx) error {
		w.Header().Set("Location", "/orders/"+key)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "placed")
		return record(r.Context(), tx, "http", key)
	}).ServeHTTP(response, request)
	return response
}

func record(ctx context.Context, tx pgx.Tx, key, what string) error {
	_, err := tx.Exec(ctx, `INSERT INTO public.effects (key, what) VALUES ($1, $2)`, key, what)
	return err
}
