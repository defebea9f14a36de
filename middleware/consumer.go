package middleware

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/engine"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/store"
)

// Config describes a consumer. Only Consumer is required.
type Config struct {
	// Consumer names the service. Claims and stored messages are kept under it and under each handler's name
	// in the router. Never change it. To rename a handler, see admin.Admin.Rename.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// ID finds the event id in a message; its UUID if nil. Setting it, even to
	// dedup.FromUUID, also says that a repeat from another producer may differ in its payload.
	ID dedup.IDFunc
	// Isolation is that of the handler's transaction; the database's default if empty.
	Isolation pgx.TxIsoLevel
	// TimeLimit is how long a handler may run; 5 minutes if zero, and from 10 ms to half of
	// Retention. At the limit its context ends, its connection is taken back, and the attempt
	// has failed, even if the handler does not return.
	TimeLimit time.Duration
	// Retention is how long a claim is kept after both the event and its handling;
	// 30 days if zero, and at least an hour. Make it longer than the topic keeps records.
	Retention time.Duration
	// Inbox says how failed messages are tried again.
	Inbox inbox.Policy
	// DisableInbox returns a handler's error to the router, for the subscriber to
	// redeliver the message. The subscriber then need not be wrapped.
	DisableInbox bool
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

const (
	defaultTimeLimit = 5 * time.Minute
	minTimeLimit     = 10 * time.Millisecond
)

// Consumer wraps any number of handlers, and gives them transactions of type T,
// which is pgx.Tx or *sql.Tx.
type Consumer[T any] struct{ engine *engine.Engine }

// Once is a [Consumer] on pgx.
type Once = Consumer[pgx.Tx]

// New returns a consumer whose handlers get a pgx.Tx. The handlers of all consumers on one
// pool share its connections fairly, and leave one for its other users.
func New(pool *pgxpool.Pool, cfg Config) (*Once, error) {
	if pool == nil {
		return nil, errors.New("middleware: the pool is nil")
	}
	return newConsumer[pgx.Tx](pg.Pgx(pool), cfg)
}

// NewSQL returns a consumer whose handlers get a *sql.Tx, on any PostgreSQL driver.
// On a pool without SetMaxOpenConns, handlers take up to 64 connections.
func NewSQL(db *sql.DB, cfg Config) (*Consumer[*sql.Tx], error) {
	if db == nil {
		return nil, errors.New("middleware: the database is nil")
	}
	return newConsumer[*sql.Tx](pg.Std(db), cfg)
}

func newConsumer[T any](db pg.DB, cfg Config) (*Consumer[T], error) {
	checked, err := cfg.check(db)
	if err != nil {
		return nil, fmt.Errorf("middleware: %w", err)
	}
	return &Consumer[T]{engine.New(checked)}, nil
}

func (cfg Config) check(db pg.DB) (c engine.Config, err error) {
	c = engine.Config{ID: cfg.ID, CustomID: cfg.ID != nil, TimeLimit: cmp.Or(cfg.TimeLimit, defaultTimeLimit), NoInbox: cfg.DisableInbox}
	if cfg.ID == nil {
		c.ID = dedup.FromUUID
	}
	if c.Consumer, err = store.New(db, cfg.Schema, cfg.Consumer, cfg.Retention, cfg.Logger); err != nil {
		return c, err
	}
	if c.Policy, err = retry.Policy(cfg.Inbox).WithDefaults(); err != nil {
		return c, err
	}
	if c.TxOptions, err = pg.ParseIsolation(cfg.Isolation); err != nil {
		return c, err
	}
	// A claim that another instance makes while a handler runs must still be there at its end.
	if c.TimeLimit > c.Consumer.Retention/2 {
		return c, fmt.Errorf("a TimeLimit of %v is over half of the Retention, %v", c.TimeLimit, c.Consumer.Retention)
	}
	return c, setting.CheckDuration("TimeLimit", cfg.TimeLimit, minTimeLimit)
}
