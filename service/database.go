package service

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup/httpkey"
	"github.com/millrace-go/millrace/internal/connect"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// defaultConnections lets five instances share PostgreSQL's default limit of 100.
const defaultConnections = 16

// database makes each part on one driver, whose transactions have the type T.
type database[T any] interface {
	ping(ctx context.Context) error
	migrate(ctx context.Context, cfg millrace.MigrateConfig) error
	inTx(ctx context.Context, fn func(T) error) error
	relay(publisher message.Publisher, cfg outbox.RelayConfig) (*outbox.Relay, error)
	consumer(cfg middleware.Config) (*middleware.Consumer[T], error)
	keys(cfg httpkey.Config) (*httpkey.Keys[T], error)
	orchestrator(cfg saga.OrchestratorConfig, definitions []saga.AnyDefinition) (*saga.Orchestrator, error)
	participant(cfg saga.ParticipantConfig, handlers []saga.Handler) (*saga.Participant, error)
}

// openPool returns a pool on DATABASE_URL. It does not connect.
func openPool(ctx context.Context, name string) (*pgxpool.Pool, error) {
	url := connect.Variable(connect.DatabaseVariable)
	if url == "" {
		return nil, errors.New("no database: set DATABASE_URL and KAFKA_BROKERS; 'millrace dev' starts both servers and prints them")
	}
	cfg, err := connect.Database(connect.DatabaseVariable, url)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(url, "pool_max_conns") {
		cfg.MaxConns = max(defaultConnections, cfg.MinConns, cfg.MinIdleConns)
	}
	if parameters := cfg.ConnConfig.RuntimeParams; parameters["application_name"] == "millrace" {
		parameters["application_name"] = name
	}
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
}

type pgxDatabase struct{ pool *pgxpool.Pool }

func (d pgxDatabase) ping(ctx context.Context) error { return d.pool.Ping(ctx) }

func (d pgxDatabase) migrate(ctx context.Context, cfg millrace.MigrateConfig) error {
	return millrace.Migrate(ctx, d.pool, cfg)
}

func (d pgxDatabase) inTx(ctx context.Context, fn func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, d.pool, fn)
}

func (d pgxDatabase) relay(publisher message.Publisher, cfg outbox.RelayConfig) (*outbox.Relay, error) {
	return outbox.NewRelay(d.pool, publisher, cfg)
}

func (d pgxDatabase) consumer(cfg middleware.Config) (*middleware.Once, error) {
	return middleware.New(d.pool, cfg)
}

func (d pgxDatabase) keys(cfg httpkey.Config) (*httpkey.Keys[pgx.Tx], error) {
	return httpkey.New(d.pool, cfg)
}

func (d pgxDatabase) orchestrator(cfg saga.OrchestratorConfig, definitions []saga.AnyDefinition) (*saga.Orchestrator, error) {
	return saga.NewOrchestrator(d.pool, cfg, definitions...)
}

func (d pgxDatabase) participant(cfg saga.ParticipantConfig, handlers []saga.Handler) (*saga.Participant, error) {
	return saga.NewParticipant(d.pool, cfg, handlers...)
}

type sqlDatabase struct{ db *sql.DB }

func (d sqlDatabase) ping(ctx context.Context) error { return d.db.PingContext(ctx) }

func (d sqlDatabase) migrate(ctx context.Context, cfg millrace.MigrateConfig) error {
	return millrace.MigrateSQL(ctx, d.db, cfg)
}

func (d sqlDatabase) inTx(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := d.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (d sqlDatabase) relay(publisher message.Publisher, cfg outbox.RelayConfig) (*outbox.Relay, error) {
	return outbox.NewRelaySQL(d.db, publisher, cfg)
}

func (d sqlDatabase) consumer(cfg middleware.Config) (*middleware.Consumer[*sql.Tx], error) {
	return middleware.NewSQL(d.db, cfg)
}

func (d sqlDatabase) keys(cfg httpkey.Config) (*httpkey.Keys[*sql.Tx], error) {
	return httpkey.NewSQL(d.db, cfg)
}

func (d sqlDatabase) orchestrator(cfg saga.OrchestratorConfig, definitions []saga.AnyDefinition) (*saga.Orchestrator, error) {
	return saga.NewOrchestratorSQL(d.db, cfg, definitions...)
}

func (d sqlDatabase) participant(cfg saga.ParticipantConfig, handlers []saga.Handler) (*saga.Participant, error) {
	return saga.NewParticipantSQL(d.db, cfg, handlers...)
}
