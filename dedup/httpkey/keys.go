package httpkey

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

const (
	// Header is the request header that carries the key.
	Header = "Idempotency-Key"
	// ReplayedHeader is "true" on a response that comes from storage.
	ReplayedHeader = "Idempotent-Replayed"
)

const (
	defaultRetention = 24 * time.Hour
	minRetention     = time.Minute
	defaultBytes     = 1 << 20
	maxBytes         = 64 << 20
)

// Config describes the keys of a service. Only Caller is required.
type Config struct {
	// Caller names who has sent the request, as your authentication has found: an
	// account id, say. Each caller has keys of its own, so that none is served
	// another's response. A request whose caller is "" gets 401.
	Caller func(*http.Request) string
	// Optional lets a request without a key run, with nothing stored, where it
	// would get 400. It is for an API that has clients which send none.
	Optional bool
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Isolation is that of the handler's transaction; the database's default if empty.
	Isolation pgx.TxIsoLevel
	// Retention is the least time for which a key is remembered; 24 hours if zero,
	// and at least a minute. Make it longer than any client goes on repeating.
	Retention time.Duration
	// MaxRequestBytes limits the request's body, and MaxResponseBytes the response's
	// headers and body together. Each is 1 MiB if zero, and at most 64 MiB.
	MaxRequestBytes, MaxResponseBytes int
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Keys wraps any number of handlers, and gives them transactions of type T, which
// is pgx.Tx or *sql.Tx. It prunes expired keys in the background as it is used.
type Keys[T any] struct{ core *core }

// core is the part of Keys that does not depend on the driver.
type core struct {
	Config
	db     pg.DB
	schema pg.Schema
	sql    statements
	opts   pgx.TxOptions
	pruner *pg.Janitor
	// share is made at the first request, when a *sql.DB has its limit.
	share func() *pg.Share
}

// New returns keys whose handlers get a pgx.Tx. Each request that is being handled
// takes one of the pool's connections.
func New(pool *pgxpool.Pool, cfg Config) (*Keys[pgx.Tx], error) {
	if pool == nil {
		return nil, errors.New("httpkey: the pool is nil")
	}
	return newKeys[pgx.Tx](pg.Pgx(pool), cfg)
}

// NewSQL returns keys whose handlers get a *sql.Tx, on any PostgreSQL driver.
func NewSQL(db *sql.DB, cfg Config) (*Keys[*sql.Tx], error) {
	if db == nil {
		return nil, errors.New("httpkey: the database is nil")
	}
	return newKeys[*sql.Tx](pg.Std(db), cfg)
}

func newKeys[T any](db pg.DB, cfg Config) (*Keys[T], error) {
	cfg.Retention, cfg.Logger = cmp.Or(cfg.Retention, defaultRetention), cmp.Or(cfg.Logger, slog.Default())
	cfg.MaxRequestBytes, cfg.MaxResponseBytes = cmp.Or(cfg.MaxRequestBytes, defaultBytes), cmp.Or(cfg.MaxResponseBytes, defaultBytes)
	if err := setting.CheckDuration("Retention", cfg.Retention, minRetention); err != nil {
		return nil, fmt.Errorf("httpkey: %w", err)
	}
	switch {
	case cfg.Caller == nil:
		return nil, errors.New("httpkey: set Caller to a function that names who sent a request, so that nobody is served another's response")
	case min(cfg.MaxRequestBytes, cfg.MaxResponseBytes) < 0 || max(cfg.MaxRequestBytes, cfg.MaxResponseBytes) > maxBytes:
		return nil, fmt.Errorf("httpkey: MaxRequestBytes and MaxResponseBytes must be from 0 to %d", maxBytes)
	}
	c := &core{Config: cfg, db: db}
	var err error
	if c.schema, err = pg.ParseSchema(cfg.Schema); err != nil {
		return nil, fmt.Errorf("httpkey: %w", err)
	}
	if c.opts, err = pg.ParseIsolation(cfg.Isolation); err != nil {
		return nil, fmt.Errorf("httpkey: %w", err)
	}
	c.share = sync.OnceValue(func() *pg.Share { return pg.NewShare(db, c.schema, c.opts) })
	c.sql, c.pruner = newStatements(c.schema), pg.NewJanitor(c.Logger, "prune http_keys", c.prune)
	return &Keys[T]{c}, nil
}

// Handle returns a handler that has fn take effect once for each key.
//
// If fn returns nil, tx commits along with what fn wrote to w, and that is then
// sent. If fn returns an error, panics, or answers 5xx, 408 or 429, tx rolls back
// and the key is free. After a deadlock or a serialization failure fn is run
// again, with a new transaction and a new copy of the request.
//
// The response is held in memory, so w cannot flush, hijack or send trailers.
func (k *Keys[T]) Handle(fn func(w http.ResponseWriter, r *http.Request, tx T) error) http.Handler {
	return handler{k.core, func(w http.ResponseWriter, r *http.Request, tx any) error {
		typed, _ := tx.(T) // New and NewSQL pair T with its driver
		return fn(w, r, typed)
	}}
}
