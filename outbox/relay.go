package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
	"github.com/millrace-go/millrace/outbox/internal/relay"
)

// RelayConfig tunes a [Relay]. The zero value is ready to use.
type RelayConfig struct {
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Mode is ModePoll if empty.
	Mode Mode
	// WAL applies to ModeWAL.
	WAL WALConfig
	// Format is stored with the schema. If empty it is the stored one, or else FormatMillrace.
	Format Format
	// Retention is how long an event stays in the table, and is at least a second. It
	// is stored with the schema. If zero it is the stored one, or else 3 days. An event
	// that is not yet sent stays however old it is.
	Retention time.Duration
	// Archive is given the events that have passed Retention, in the order of the log and up to 5,000
	// or about 4 MB at a time. They are deleted once it returns nil. After an error or a crash it gets
	// them again. The schema remembers that it is archived: a relay without an Archive then deletes nothing.
	Archive func(ctx context.Context, events []Archived) error
	// StopArchiving ends a schema's archiving, so that old events are deleted without it.
	StopArchiving bool
	// Lease is how long a standby waits for a leader that has died; 10 seconds if zero.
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
type Relay struct{ relay *relay.Relay }

const minLease = 100 * time.Millisecond

// NewRelay returns a relay that sends to any Watermill publisher, and faster to
// one that is also a [BatchPublisher]. Publish must return only once the broker
// has the message. The relay closes neither the pool nor the publisher.
func NewRelay(pool *pgxpool.Pool, publisher message.Publisher, cfg RelayConfig) (*Relay, error) {
	if pool == nil || publisher == nil {
		return nil, errors.New("outbox: a relay needs a pool and a publisher")
	}
	cfg.WAL.Connection = cmp.Or(cfg.WAL.Connection, pool.Config())
	return newRelay(pg.Pgx(pool), publisher, cfg)
}

// NewRelaySQL is [NewRelay] on database/sql, with any PostgreSQL driver. [ModeWAL] then
// needs [WALConfig.Connection].
func NewRelaySQL(db *sql.DB, publisher message.Publisher, cfg RelayConfig) (*Relay, error) {
	if db == nil || publisher == nil {
		return nil, errors.New("outbox: a relay needs a database and a publisher")
	}
	return newRelay(pg.Std(db), publisher, cfg)
}

func newRelay(db pg.DB, publisher message.Publisher, cfg RelayConfig) (*Relay, error) {
	if cfg.Archive != nil && cfg.StopArchiving {
		return nil, errors.New("outbox: set Archive or StopArchiving, not both")
	}
	schema, err := parseSchema(cfg.Schema)
	if err != nil {
		return nil, err
	}
	format, err := eventlog.ParseFormat(cfg.Format)
	if err != nil {
		return nil, err
	}
	source, err := cfg.Mode.source(db, schema, cfg.WAL)
	err = errors.Join(err,
		setting.CheckDuration("Retention", cfg.Retention, time.Second),
		setting.CheckDuration("Lease", cfg.Lease, minLease),
		setting.CheckDuration("DrainTimeout", cfg.DrainTimeout, time.Millisecond))
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return &Relay{relay.New(db, schema, publisher, relay.Config{
		WAL:           source,
		Format:        format,
		Archive:       cfg.Archive,
		StopArchiving: cfg.StopArchiving,
		Retention:     cfg.Retention,
		Lease:         cmp.Or(cfg.Lease, 10*time.Second),
		DrainTimeout:  cmp.Or(cfg.DrainTimeout, 5*time.Second),
		Logger:        cmp.Or(cfg.Logger, slog.Default()),
	})}, nil
}

// Run relays until ctx ends, and then returns nil. It waits out outages of the
// database and of the broker. It returns an error only if it cannot start for a
// reason that waiting will not mend, such as a missing migration or privilege.
func (r *Relay) Run(ctx context.Context) error { return r.relay.Run(ctx) }

// Flush waits until every event that is committed now has been sent or parked, by this relay or
// by the one that leads. Call it before ending Run's context, or the last events wait in the
// outbox for the next relay. It waits for as long as the broker is down, so give ctx a deadline.
func (r *Relay) Flush(ctx context.Context) error {
	if err := r.relay.Flush(ctx); err != nil {
		return fmt.Errorf("outbox: wait for the relay: %w", err)
	}
	return nil
}

// State returns what the relay is doing. It may be called at any time, and does not wait.
func (r *Relay) State() RelayState { return RelayState(r.relay.State()) }

// RelayState is what a [Relay] is doing.
type RelayState string

const (
	// RelayStopped is the state until Run has heard from the database, and after it returns.
	RelayStopped = RelayState(relay.Stopped)
	// RelayLeading relays send the events. They lead even while the broker is down.
	RelayLeading = RelayState(relay.Leading)
	// RelayStandingBy relays are ready to take over from the leader.
	RelayStandingBy = RelayState(relay.StandingBy)
	// RelayInterrupted relays have lost the database or their lease, and keep trying.
	RelayInterrupted = RelayState(relay.Interrupted)
)

// Ready reports whether a relay in this state leads or could, as a readiness probe asks.
func (s RelayState) Ready() bool { return s == RelayLeading || s == RelayStandingBy }
