// Package wal reads the outbox's inserts by logical replication. It checks the server,
// and opens streams that are temporary and hold no progress.
package wal

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
)

// ErrSetup marks an error that says what the server lacks, and what to run.
var ErrSetup = errors.New("WAL mode is not set up")

// Config is outbox.WALConfig, which documents it.
type Config struct {
	Connection       *pgxpool.Config
	MaxLag           time.Duration
	MaxRetainedBytes int64
}

const minLag = 100 * time.Millisecond

// Source is where streams come from: a schema's publication, and a way to connect.
type Source struct {
	Config
	db          pg.DB
	schema      pg.Schema
	publication string
}

// NewSource checks cfg and fills in its defaults. It does not connect.
func NewSource(db pg.DB, schema pg.Schema, cfg Config) (*Source, error) {
	if err := setting.CheckDuration("WAL.MaxLag", cfg.MaxLag, minLag); err != nil {
		return nil, err
	}
	cfg.MaxLag = cmp.Or(cfg.MaxLag, 5*time.Second)
	cfg.MaxRetainedBytes = cmp.Or(cfg.MaxRetainedBytes, 2<<30)
	switch {
	case cfg.Connection == nil:
		return nil, errors.New("database/sql cannot open a replication connection; set WAL.Connection to the result of pgxpool.ParseConfig")
	case cfg.Connection.ConnConfig == nil:
		return nil, errors.New("WAL.Connection must come from pgxpool.ParseConfig")
	case cfg.MaxRetainedBytes < 0:
		return nil, errors.New("WAL.MaxRetainedBytes cannot be negative")
	}
	publication := string(schema) + "_outbox"
	if len(publication) > 63 { // PostgreSQL would cut it short, perhaps to another schema's
		publication = fmt.Sprintf("%.47s_%.4x_outbox", schema, sha256.Sum256([]byte(schema)))
	}
	return &Source{Config: cfg, db: db, schema: schema, publication: publication}, nil
}

// Check reports whether a stream could be opened, and changes nothing.
func (w *Source) Check(ctx context.Context) error { return w.check(ctx, false) }

// Prepare creates the publication if it is missing. It returns only an error that
// waiting will not mend, since a relay can poll until any other trouble has passed.
func (w *Source) Prepare(ctx context.Context) error {
	err := w.check(ctx, true)
	if errors.Is(err, ErrSetup) || pg.Misconfigured(err) {
		return err
	}
	return nil
}
