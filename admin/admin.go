package admin

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Config names the schema. The zero value is ready to use.
type Config struct {
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
}

// Admin reads and repairs one schema. It is safe for concurrent use, and while relays
// and consumers run.
type Admin struct {
	// Outbox lists, retries and discards parked events, and sends retained events again.
	Outbox *outbox.Store
	// DeadLetters lists, retries and discards the dead letters of every consumer.
	DeadLetters *inbox.Store
	// Sagas lists, resumes and aborts sagas.
	Sagas *saga.Store

	pool   *pgxpool.Pool
	db     pg.DB
	schema pg.Schema
}

// New checks the config, and does not touch the database.
func New(pool *pgxpool.Pool, cfg Config) (*Admin, error) {
	if pool == nil {
		return nil, errors.New("admin: the pool is nil")
	}
	schema, err := pg.ParseSchema(cfg.Schema)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	a := &Admin{pool: pool, db: pg.Pgx(pool), schema: schema}
	if a.Outbox, err = outbox.NewStore(pool, cfg.Schema); err != nil {
		return nil, err
	}
	if a.DeadLetters, err = inbox.NewStore(pool, cfg.Schema); err != nil {
		return nil, err
	}
	if a.Sagas, err = saga.NewStore(pool, cfg.Schema); err != nil {
		return nil, err
	}
	return a, nil
}

// Schema returns the name of the schema.
func (a *Admin) Schema() string { return string(a.schema) }

// WithSchema returns the Admin of another schema of the same database.
func (a *Admin) WithSchema(name string) (*Admin, error) { return New(a.pool, Config{Schema: name}) }
