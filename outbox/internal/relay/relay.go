// Package relay sends the outbox's committed events to a broker.
//
// A [Relay] competes for the lease, and leads for a term. In a term a poller, or a follower
// of the WAL, reads pages of events and hands them to a sender. Beside them run the saving
// of the cursor, the retrying of parked events, the catching up of
// partitions that were down, the release of delayed ones, and pruning.
package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/archive"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
	"github.com/millrace-go/millrace/outbox/internal/wal"
)

// Config is an outbox.RelayConfig that has been checked. Lease, DrainTimeout and Logger have their defaults.
type Config struct {
	// WAL is nil for a relay that polls.
	WAL                            *wal.Source
	Format                         eventlog.Format
	Retention, Lease, DrainTimeout time.Duration
	Logger                         *slog.Logger
	Archive                        func(context.Context, []archive.Event) error
	StopArchiving                  bool
}

// State is what a relay is doing. Package outbox documents each.
type State string

// The states.
const (
	Stopped     State = "not running"
	Leading     State = "leading"
	StandingBy  State = "standing by"
	Interrupted State = "interrupted"
)

// batchPublisher is outbox.BatchPublisher.
type batchPublisher interface {
	PublishBatch(ctx context.Context, records []wire.Record) []error
}

// Relay is one of a schema's relays.
type Relay struct {
	cfg       Config
	given     settings
	db        pg.DB
	schema    pg.Schema
	publisher batchPublisher
	// plainPublisher: its errors may not tell a refusal from an outage.
	plainPublisher bool
	log            *slog.Logger
	meters         *meters
	state          atomic.Value // State
}

// New returns a relay that is not yet running.
func New(db pg.DB, schema pg.Schema, publisher message.Publisher, cfg Config) *Relay {
	batches, ok := publisher.(batchPublisher)
	if !ok {
		batches = oneByOne{publisher}
	}
	r := &Relay{
		cfg: cfg, db: db, schema: schema, publisher: batches, plainPublisher: !ok,
		log: cfg.Logger.With("schema", string(schema)), meters: newMeters(schema),
	}
	r.given = settings{retention: cfg.Retention, format: cfg.Format}
	if cfg.Archive != nil || cfg.StopArchiving {
		r.given.archived = new(cfg.Archive != nil)
	}
	if p, ok := publisher.(partitioned); ok {
		r.given.partitioner = p.Partitioner()
	}
	r.state.Store(Stopped)
	return r
}

// State does not wait.
func (r *Relay) State() State {
	state, _ := r.state.Load().(State)
	return state
}

var databaseBackoff = pause.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}

// Run relays until ctx ends, and then returns nil. It waits out outages of the
// database and of the broker. It returns an error only if it cannot start for a
// reason that waiting will not mend, such as a missing migration or privilege.
func (r *Relay) Run(ctx context.Context) error {
	defer r.observe(ctx)()
	lease := newLease(r.db, r.schema, r.cfg.Lease)
	started, failures := false, 0
	for ctx.Err() == nil {
		if !started && r.cfg.WAL != nil {
			if err := r.cfg.WAL.Prepare(ctx); err != nil {
				return fmt.Errorf("outbox: start the relay: %w", err)
			}
		}
		asked := time.Now()
		saved, leading, err := r.acquire(ctx, lease, !started)
		if leading {
			err = r.lead(ctx, lease, asked, saved)
		} else if err == nil && r.state.Swap(StandingBy) != StandingBy {
			r.log.Info("relay is standing by")
		}
		if !started && time.Since(asked) < r.cfg.Lease && (pg.Misconfigured(err) || errors.Is(err, errNoCursor)) {
			return fmt.Errorf("outbox: start the relay: %w", err)
		}
		if err == nil || time.Since(asked) > r.cfg.Lease {
			started, failures = true, 0
		}
		wait := min(r.cfg.Lease/5, 250*time.Millisecond)
		if err != nil && ctx.Err() == nil {
			r.interrupted(ctx)
			failures++
			wait = databaseBackoff.After(failures)
			r.log.Warn("relay is interrupted and will try again", "error", err)
		}
		pause.For(ctx, wait)
	}
	return nil
}

// acquire is not cut off by shutdown, which could leave a lease that nobody
// knows to release. A relay that is starting first stores its settings, so that
// they hold for the schema even while it stands by.
func (r *Relay) acquire(ctx context.Context, lease *lease, starting bool) (cursor.Position, bool, error) {
	if starting {
		if _, err := r.storeSettings(ctx); err != nil {
			return cursor.Position{}, false, err
		}
	}
	ctx, stop := pause.Grace(ctx, shutdownGrace)
	defer stop()
	return lease.acquire(ctx)
}
