package relay

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

var streamBackoff = pause.Backoff{Min: 100 * time.Millisecond, Max: 15 * time.Second}

// produce sends steps until ctx ends or the database fails.
//
// In WAL mode the table and the stream take turns at one cursor. Neither adds an
// event to it before those that the event must follow, so either can carry on
// from wherever the other stopped.
func (p *poller) produce(ctx context.Context, steps chan<- step) error {
	if p.cfg.WAL == nil {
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
	s := p.cfg.WAL.Open(ctx)
	defer s.Close()
	// A whole read that starts once the stream is ready sees all that the stream lacks.
	if err := p.run(ctx, steps, func() bool { return s.Ready() || s.Err() != nil }); err != nil {
		return err
	}
	if reason := s.Err(); reason != nil {
		if ctx.Err() == nil {
			p.log.Warn("relay could not start streaming and is polling", "error", reason)
		}
		return ctx.Err()
	}

	p.log.Info("relay is streaming from the WAL", "slot", s.Slot())
	f := &follower{poller: p, stream: s}
	err := f.run(ctx, steps)
	level, reason := slog.LevelWarn, cmp.Or(err, s.Err())
	if ctx.Err() != nil {
		level, reason = slog.LevelInfo, errors.New("the relay is no longer leading")
	}
	p.log.Log(ctx, level, "relay has stopped streaming", "events", f.events, "reason", reason)
	return err
}
