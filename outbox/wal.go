package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/outbox/internal/wal"
)

// Mode is how a [Relay] learns of new events. Both modes keep the same promises
// and share their progress, so changing mode takes only a restart.
type Mode string

const (
	// ModePoll reads the table, and needs nothing of the server.
	ModePoll Mode = "poll"
	// ModeWAL streams events by logical replication, and reads the table whenever
	// the stream is not there or is behind. [CheckWAL] says what it needs.
	ModeWAL Mode = "wal"
)

// WALConfig tunes [ModeWAL]. The zero value is ready to use.
type WALConfig struct {
	// Connection replaces the pool's configuration for the replication connection,
	// to get around PgBouncer or to log in as another role. Of either, only
	// ConnConfig and BeforeConnect are used.
	Connection *pgxpool.Config
	// MaxLag is how far the stream may fall behind, as it does while the broker is
	// down, before the relay drops its slot and reads the table; 5 seconds if zero.
	MaxLag time.Duration
	// MaxRetainedBytes is how much WAL the slot may keep on the server's disk, as it
	// does behind someone's long transaction, before it is dropped; 2 GiB if zero.
	MaxRetainedBytes int64
}

// ErrWALSetup marks an error that says what [ModeWAL] lacks, and what to run.
var ErrWALSetup = wal.ErrSetup

// CheckWAL reports whether a relay with this Schema and WAL could stream. The
// error wraps [ErrWALSetup] and lists every remedy, unless the check itself
// failed. It changes nothing, so a missing publication passes if the relay has
// the right to create it.
func CheckWAL(ctx context.Context, pool *pgxpool.Pool, cfg RelayConfig) error {
	schema, err := parseSchema(cfg.Schema)
	if err != nil {
		return err
	}
	if pool == nil {
		return errors.New("outbox: WAL mode needs a pool")
	}
	cfg.WAL.Connection = cmp.Or(cfg.WAL.Connection, pool.Config())
	source, err := wal.NewSource(pg.Pgx(pool), schema, wal.Config(cfg.WAL))
	if err == nil {
		err = source.Check(ctx)
	}
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

// source returns nil for a relay that polls.
func (m Mode) source(db pg.DB, schema pg.Schema, cfg WALConfig) (*wal.Source, error) {
	switch Mode(strings.ToLower(setting.Trim(string(m)))) {
	case "", ModePoll:
		return nil, nil
	case ModeWAL:
		return wal.NewSource(db, schema, wal.Config(cfg))
	}
	return nil, fmt.Errorf("the Mode is %q, and must be %s or %s", m, ModePoll, ModeWAL)
}
