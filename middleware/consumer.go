package middleware

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/queue"
)

// Config describes a consumer. Only Consumer is required.
type Config struct {
	// Consumer names the service. Claims and stored messages are kept under it and
	// under the name that each handler has in the router, so neither may change
	// without moving them.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// ID finds the event id in a message; dedup.FromUUID if nil.
	ID dedup.IDFunc
	// Isolation is that of the handler's transaction; the database's default if empty.
	Isolation pgx.TxIsoLevel
	// Retention is how long a claim is kept after both the event and its handling;
	// 14 days if zero, and at least an hour. Make it longer than the topic's.
	Retention time.Duration
	// Inbox says how failed messages are tried again.
	Inbox inbox.Policy
	// DisableInbox returns a handler's error to the router, for the subscriber to
	// redeliver the message. It is then not needed to wrap the subscriber.
	DisableInbox bool
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Consumer wraps any number of handlers, and gives them transactions of type T,
// which is pgx.Tx or *sql.Tx.
type Consumer[T any] struct{ core *core }

// Once is a [Consumer] on pgx.
type Once = Consumer[pgx.Tx]

// core is the part of a Consumer that does not depend on the driver.
type core struct {
	*claims.Ledger
	id      dedup.IDFunc
	opts    pgx.TxOptions
	policy  queue.Policy
	lookout *queue.Lookout
	noInbox bool
	meters  *instruments

	// handlers is read at the first message, when a *sql.DB has its limit.
	handlers func() *pg.Handlers
	returned returned
	// noted counts the messages that have been on probation.
	noted atomic.Int64
}

// New returns a consumer whose handlers get a pgx.Tx. Each message that is being
// handled takes one of the pool's connections, and handlers leave one free.
func New(pool *pgxpool.Pool, cfg Config) (*Once, error) {
	if pool == nil {
		return nil, errors.New("middleware: the pool is nil")
	}
	return newConsumer[pgx.Tx](pg.Pgx(pool), cfg)
}

// NewSQL returns a consumer whose handlers get a *sql.Tx, on any PostgreSQL driver.
// Limit the pool with SetMaxOpenConns: it has no limit by default.
func NewSQL(db *sql.DB, cfg Config) (*Consumer[*sql.Tx], error) {
	if db == nil {
		return nil, errors.New("middleware: the database is nil")
	}
	return newConsumer[*sql.Tx](pg.Std(db), cfg)
}

func newConsumer[T any](db pg.DB, cfg Config) (*Consumer[T], error) {
	ledger, err := claims.New(db, cfg.Schema, cfg.Consumer, cfg.Retention, cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	c := &core{
		Ledger: ledger, id: cfg.ID, lookout: queue.NewLookout(ledger), noInbox: cfg.DisableInbox,
		meters: newInstruments(ledger), handlers: sync.OnceValue(db.Handlers),
	}
	if c.policy, err = queue.Policy(cfg.Inbox).WithDefaults(); err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	if c.id == nil {
		c.id = dedup.FromUUID
	}
	if c.opts, err = pg.ParseIsolation(cfg.Isolation); err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	return &Consumer[T]{c}, nil
}

// Handle returns a Watermill handler that runs fn at most once to success for each
// event. The transaction commits if fn returns nil, and rolls back if it returns
// an error or panics. Each attempt gets a new transaction and a new copy of the
// message.
func (c *Consumer[T]) Handle(fn func(ctx context.Context, tx T, msg *message.Message) error) message.NoPublishHandlerFunc {
	inTx := InTx(fn)
	handler := c.Middleware(func(msg *message.Message) ([]*message.Message, error) { return nil, inTx(msg.Context(), msg) })
	return func(msg *message.Message) error {
		_, err := handler(msg)
		return err
	}
}

// Middleware is a message.HandlerMiddleware, for a router or for one handler, that
// does what [Consumer.Handle] does. Handlers take the transaction with [Handler]
// or [InTx]. The messages that a handler returns go to the outbox in that
// transaction, for its publish topic, and not to the router's publisher.
//
// It is safe in any order with Watermill's own middleware. Once a function that
// had the transaction has failed, the attempt has failed, whatever other
// middleware makes of the error.
func (c *Consumer[T]) Middleware(next message.HandlerFunc) message.HandlerFunc {
	work := c.core.single(next)
	return func(msg *message.Message) ([]*message.Message, error) {
		if a := attemptAt(msg); a != nil {
			if a.core != c.core {
				return nil, a.fail(errTwoConsumers)
			}
			return next(msg)
		}
		d, err := c.core.receive(msg)
		if d == nil {
			return nil, err
		}
		c.core.process(d.ctx, []*delivery{d}, work)
		return nil, c.core.finish(d)
	}
}

var errTwoConsumers = inbox.Permanent(errors.New("middleware: the handler is wrapped by two consumers, or is a batch handler inside Middleware; wrap it once"))
