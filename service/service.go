package service

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// Of is a service whose handlers get transactions of type T. [New] returns one as a [Service], and
// [NewSQL] as a [SQL]. Add to it from one goroutine, and then call [Of.Run], which reports the
// mistakes in what was added.
type Of[T any] struct {
	cfg Config
	db  database[T]
	// pool is nil on database/sql.
	pool *pgxpool.Pool
	// kafka is nil if the service itself needs no Kafka.
	kafka     *kafka.Publisher
	publisher message.Publisher
	// relay is nil with Config.NoRelay.
	relay       *outbox.Relay
	consumer    *middleware.Consumer[T]
	router      *message.Router
	subscribers *subscribers
	// routes is nil until one is added.
	routes   *http.ServeMux
	tasks    []func(context.Context) error
	mistakes []error

	started, stopping atomic.Bool
	closed            sync.Once
}

type (
	// Service is a service on pgx.
	Service = Of[pgx.Tx]
	// SQL is a service on database/sql.
	SQL = Of[*sql.Tx]
)

// closeTimeout is the time allowed, beyond a drain, for a part to let go of its connections.
const closeTimeout = 5 * time.Second

// New connects to the database and migrates the schema, so the service can add events at once.
// It does not wait for Kafka. The pool has 16 connections, unless DATABASE_URL sets pool_max_conns.
func New(ctx context.Context, cfg Config) (_ *Service, err error) {
	s := &Service{cfg: cfg, pool: cfg.Pool}
	if s.pool == nil {
		s.pool, err = openPool(ctx, cfg.Name)
		if err != nil {
			return nil, fmt.Errorf("service: %w", err)
		}
	}
	s.db = pgxDatabase{s.pool}
	return s.open(ctx)
}

// NewSQL is [New] on a *sql.DB with any PostgreSQL driver. It opens no other pool, and does not
// close this one.
func NewSQL(ctx context.Context, db *sql.DB, cfg Config) (*SQL, error) {
	if db == nil || cfg.Pool != nil {
		return nil, errors.New("service: NewSQL takes a database, and no Config.Pool")
	}
	s := &SQL{cfg: cfg, db: sqlDatabase{db}}
	return s.open(ctx)
}

func (s *Of[T]) open(ctx context.Context) (*Of[T], error) {
	err := s.makeParts()
	if err == nil {
		err = s.prepareDatabase(ctx)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("service: %w", err)
	}
	return s, nil
}

func (s *Of[T]) makeParts() error {
	err := s.cfg.resolve()
	if err != nil {
		return err
	}
	s.publisher = s.cfg.Publisher
	if s.cfg.usesKafka() {
		if s.kafka, err = kafka.NewPublisher(s.cfg.Kafka); err != nil {
			return err
		}
	}
	if s.publisher == nil {
		s.publisher = s.kafka
	}
	if !s.cfg.NoRelay {
		if s.relay, err = s.db.relay(s.publisher, s.cfg.Relay); err != nil {
			return err
		}
	}
	if s.consumer, err = s.db.consumer(s.cfg.Consumer); err != nil {
		return err
	}
	s.subscribers = &subscribers{cfg: &s.cfg}
	s.router, err = message.NewRouter(message.RouterConfig{CloseTimeout: s.cfg.DrainTimeout + 2*closeTimeout}, routerLogger(s.cfg))
	return err
}

// routerLogger keeps Watermill's errors, and moves its account of each handler's start and stop to the debug level.
func routerLogger(cfg Config) watermill.LoggerAdapter {
	return watermill.NewSlogLoggerWithLevelMapping(cfg.Logger, map[slog.Level]slog.Level{slog.LevelInfo: slog.LevelDebug})
}

func (s *Of[T]) prepareDatabase(ctx context.Context) error {
	if err := s.db.ping(ctx); err != nil {
		return fmt.Errorf("reach the database: %w", err)
	}
	if s.cfg.NoMigrate {
		return nil
	}
	return s.db.migrate(ctx, millrace.MigrateConfig{Schema: s.cfg.Schema})
}

// Close lets go of the connections of a service that is not going to run. [Of.Run] does so
// itself before it returns, and Close then does nothing.
func (s *Of[T]) Close() {
	s.closed.Do(func() {
		if s.kafka != nil {
			_ = s.kafka.Close() // never fails
		}
		if s.pool != nil && s.cfg.Pool == nil {
			s.closePool()
		}
	})
}

// closePool does not wait for ever on a connection that the program has kept.
func (s *Of[T]) closePool() {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
		s.cfg.Logger.Warn("service stopped with connections in use", "connections", s.pool.Stat().AcquiredConns())
	}
}

// InTx runs fn in a transaction, which commits if fn returns nil. Use it outside handlers and idempotent
// routes, which are given a transaction.
func (s *Of[T]) InTx(ctx context.Context, fn func(ctx context.Context, tx T) error) error {
	ctx = cause.WithSchema(ctx, s.cfg.Schema)
	return s.db.inTx(ctx, func(tx T) error { return fn(ctx, tx) })
}

// Outbox returns a writer to the service's schema. With a context that the service gave to
// a handler, a route, a task or [Of.InTx], the zero outbox.Writer does the same.
func (s *Of[T]) Outbox() outbox.Writer { return outbox.Writer{Schema: s.cfg.Schema} }

// Schema returns the name of the schema that holds Millrace's tables.
func (s *Of[T]) Schema() string { return s.cfg.Schema }

// Pool returns the pool, or nil for a service from [NewSQL].
func (s *Of[T]) Pool() *pgxpool.Pool { return s.pool }

// Router returns the Watermill router, for middleware and for handlers of your own.
func (s *Of[T]) Router() *message.Router { return s.router }

// Consumer returns the service's consumer, for wrapping the handlers that you add to [Of.Router] yourself.
func (s *Of[T]) Consumer() *middleware.Consumer[T] { return s.consumer }

// Publisher returns the publisher that the relay uses. What it is given does not pass through
// the outbox. Closing it does nothing.
func (s *Of[T]) Publisher() message.Publisher { return keptOpen{s.publisher} }

// keptOpen outlives the router, which closes its handlers' publishers before the relay has finished.
type keptOpen struct{ message.Publisher }

func (keptOpen) Close() error { return nil }
