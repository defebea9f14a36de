package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

// RelayConfig tunes a [Relay]. The zero value is ready to use.
type RelayConfig struct {
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Mode is ModePoll if empty.
	Mode Mode
	// WAL applies to ModeWAL.
	WAL WALConfig
	// Format is FormatMillrace if empty.
	Format Format
	// Retention is how long an event stays in the table; 3 days if zero. An event
	// that is not yet sent stays however old it is.
	Retention time.Duration
	// Lease is how long a standby waits for a leader that has died without a
	// word; 10 seconds if zero.
	Lease time.Duration
	// DrainTimeout is how long Run waits, once its context ends, for the
	// broker to acknowledge what is on its way; 5 seconds if zero. What is still
	// unacknowledged then is sent again by the next relay.
	DrainTimeout time.Duration
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Relay sends committed events to a broker, each at least once and each key in
// order. Run as many as you like on one schema: one leads and the rest stand by.
type Relay struct {
	cfg       RelayConfig
	db        pg.DB
	schema    pg.Schema
	publisher BatchPublisher
	wal       *walSource // nil in ModePoll
	// guess: the publisher may not tell a refusal from an outage.
	guess  bool
	log    *slog.Logger
	meters *meters
	state  atomic.Value // RelayState
}

const minLease = 100 * time.Millisecond

// NewRelay returns a relay that sends to any Watermill publisher, and faster to
// one that is also a [BatchPublisher]. Publish must return only once the broker
// has the message. The relay closes neither the pool nor the publisher.
func NewRelay(pool *pgxpool.Pool, publisher message.Publisher, cfg RelayConfig) (*Relay, error) {
	schema, err := parseSchema(cfg.Schema)
	if err != nil {
		return nil, err
	}
	if cfg.Format, err = cfg.Format.parse(); err != nil {
		return nil, err
	}
	cfg.Retention = cmp.Or(cfg.Retention, 72*time.Hour)
	cfg.Lease = cmp.Or(cfg.Lease, 10*time.Second)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 5*time.Second)
	switch {
	case pool == nil || publisher == nil:
		return nil, errors.New("outbox: a relay needs a pool and a publisher")
	case cfg.Retention < 0 || cfg.DrainTimeout < 0:
		return nil, errors.New("outbox: Retention and DrainTimeout cannot be negative")
	case cfg.Lease < minLease:
		return nil, fmt.Errorf("outbox: Lease is %v, and must be at least %v", cfg.Lease, minLease)
	}
	r := &Relay{cfg: cfg, db: pg.Pgx(pool), schema: schema, log: cmp.Or(cfg.Logger, slog.Default()).With("schema", string(schema))}
	r.meters = newMeters(schema)
	if r.wal, err = newSource(pool, cfg); err != nil {
		return nil, err
	}
	var batches bool
	if r.publisher, batches = publisher.(BatchPublisher); !batches {
		r.publisher, r.guess = oneByOne{publisher}, true
	}
	return r, nil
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
		if !started {
			if err := r.wal.mustMend(ctx); err != nil {
				return fmt.Errorf("outbox: start the relay: %w", err)
			}
		}
		asked := time.Now()
		saved, leading, err := r.acquire(ctx, lease)
		if leading {
			r.state.Store(RelayLeading)
			r.log.Info("relay is leading")
			err = r.lead(ctx, lease, asked, saved)
		} else if err == nil && r.state.Swap(RelayStandingBy) != RelayStandingBy {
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
// knows to release.
func (r *Relay) acquire(ctx context.Context, lease *lease) (position, bool, error) {
	ctx, stop := pause.Grace(ctx, farewell)
	defer stop()
	return lease.acquire(ctx)
}
