package dedup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/wire"
)

// Config names a consumer. Only Consumer is required.
type Config struct {
	// Consumer is the name that claims are kept under.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Retention is how long a claim is kept after both the event and its handling;
	// 30 days if zero, and at least an hour.
	Retention time.Duration
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Claims records events as handled in transactions of your own. It prunes expired
// claims in the background as it is used.
type Claims struct{ consumer *store.Consumer }

// New returns a Claims for one consumer.
func New(pool *pgxpool.Pool, cfg Config) (*Claims, error) {
	if pool == nil {
		return nil, errors.New("dedup: the pool is nil")
	}
	consumer, err := store.New(pg.Pgx(pool), cfg.Schema, cfg.Consumer, cfg.Retention, cfg.Logger)
	if err != nil {
		return nil, fmt.Errorf("dedup: %w", err)
	}
	return &Claims{consumer}, nil
}

// ErrTooOld is wrapped by the error for an event that has no claim but is no newer
// than claims that were pruned. Only a person can say whether it has been handled.
var ErrTooOld = store.ErrTooOld

// Claim reports true if the event is new, and then counts it as handled once tx
// commits. Roll back after an error.
//
// at is when the event happened, and must be the same in each delivery. With the
// zero time the claim is never pruned, since a late repeat would look new.
func (c *Claims) Claim(ctx context.Context, tx pgx.Tx, id string, at time.Time) (bool, error) {
	if wire.IsUnsetID(id) {
		return false, fmt.Errorf("dedup: %w", ErrNoID)
	}
	isNew, err := c.consumer.ClaimIn(ctx, tx, id, at)
	if err != nil {
		return false, fmt.Errorf("dedup: claim event %q: %w", pg.Name(id), err)
	}
	return isNew, nil
}
