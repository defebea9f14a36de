package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pause"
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

const minLag = 100 * time.Millisecond

// newSource returns nil for a relay that polls.
func newSource(pool *pgxpool.Pool, cfg RelayConfig) (*walSource, error) {
	switch Mode(strings.ToLower(strings.TrimSpace(string(cfg.Mode)))) {
	case "", ModePoll:
		return nil, nil
	case ModeWAL:
		return newWALSource(pool, cfg)
	}
	return nil, fmt.Errorf("outbox: Mode is %q, and must be %s or %s", cfg.Mode, ModePoll, ModeWAL)
}

func (c WALConfig) withDefaults(pool *pgxpool.Pool) (WALConfig, error) {
	c.Connection = cmp.Or(c.Connection, pool.Config())
	c.MaxLag = cmp.Or(c.MaxLag, 5*time.Second)
	c.MaxRetainedBytes = cmp.Or(c.MaxRetainedBytes, 2<<30)
	switch {
	case c.Connection.ConnConfig == nil:
		return c, errors.New("outbox: WAL.Connection must come from pgxpool.ParseConfig")
	case c.MaxLag < minLag:
		return c, fmt.Errorf("outbox: WAL.MaxLag is %v, and must be at least %v", c.MaxLag, minLag)
	case c.MaxRetainedBytes < 0:
		return c, errors.New("outbox: WAL.MaxRetainedBytes cannot be negative")
	}
	return c, nil
}

var streamBackoff = pause.Backoff{Min: 100 * time.Millisecond, Max: 15 * time.Second}

// produce sends steps until ctx ends or the database fails.
//
// In WAL mode the table and the stream take turns at one cursor. Neither adds an
// event to it before those that the event must follow, so either can carry on
// from wherever the other stopped.
func (p *poller) produce(ctx context.Context, steps chan<- step) error {
	if p.wal == nil {
		return p.run(ctx, steps, func() bool { return false })
	}
	var retryAt time.Time
	for failures := 1; ; failures++ {
		// A slot made while there is a backlog would only fall behind.
		if err := p.run(ctx, steps, func() bool { return time.Now().After(retryAt) }); err != nil {
			return err
		}
		opened := time.Now()
		if err := p.useStream(ctx, steps); err != nil {
			return err
		}
		if time.Since(opened) > 4*streamBackoff.Max {
			failures = 1
		}
		retryAt = time.Now().Add(streamBackoff.After(failures))
	}
}

// useStream reads the table until a new stream is ready, and then the stream. It
// returns nil if the stream ends while the term can go on.
func (p *poller) useStream(ctx context.Context, steps chan<- step) error {
	s := openStream(ctx, p.term)
	defer s.close()
	// A whole read that starts once the stream is ready sees all that the stream lacks.
	if err := p.run(ctx, steps, func() bool { return s.ready.Load() || s.ctx.Err() != nil }); err != nil {
		return err
	}
	if reason := context.Cause(s.ctx); reason != nil {
		if ctx.Err() == nil {
			p.log.Warn("relay could not start streaming and is polling", "error", reason)
		}
		return ctx.Err()
	}

	p.log.Info("relay is streaming from the WAL", "slot", s.slot)
	f := &follower{poller: p, stream: s}
	err := f.run(ctx, steps)
	level, reason := slog.LevelWarn, cmp.Or(err, context.Cause(s.ctx))
	if ctx.Err() != nil {
		level, reason = slog.LevelInfo, errors.New("the relay is no longer leading")
	}
	p.log.Log(ctx, level, "relay has stopped streaming", "events", f.events, "reason", reason)
	return err
}
