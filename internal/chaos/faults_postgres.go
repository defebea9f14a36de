//go:build unix

package main

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-go/millrace/internal/chaos/proxy"
	"github.com/millrace-go/millrace/internal/pause"
)

func (s *system) set(ctx context.Context, setting string) error {
	return s.until(ctx, func() error {
		return errors.Join(s.exec(ctx, `ALTER SYSTEM SET `+setting), s.exec(ctx, `SELECT pg_reload_conf()`))
	})
}

func (s *system) crash(ctx context.Context, _ fault) error { return s.postgres.Crash(ctx) }

// crashAsync freezes the writers for the last moment, since each of their commits
// flushes everyone else's.
func (s *system) crashAsync(ctx context.Context, f fault) error {
	if err := s.set(ctx, `synchronous_commit = off`); err != nil {
		return err
	}
	pause.For(ctx, f.lasts)
	thaw := s.frozen(writers...)
	pause.For(ctx, 200*time.Millisecond)
	err := s.postgres.Crash(ctx)
	if thaw(); err != nil {
		return err
	}
	return s.set(ctx, `synchronous_commit = on`)
}

// promote fails over to a synchronous standby. The standby is cut off first, so the
// primary dies with commits in its WAL that the standby never gets.
func (s *system) promote(ctx context.Context, f fault) error {
	link, err := proxy.Start(s.postgres.Address())
	if err != nil {
		return err
	}
	defer link.Close()
	standby, err := s.postgres.StartStandby(ctx, link.Address())
	if err != nil {
		return err
	}
	primary := s.postgres
	defer primary.Close()
	s.postgres = standby
	if err := s.set(ctx, `synchronous_standby_names = 'standby'`); err != nil {
		return err
	}
	// Until it has what was committed before it became synchronous, a failover loses data.
	pause.For(ctx, f.lasts)
	var before string
	if err := s.until(ctx, func() error { return s.db.QueryRow(ctx, `SELECT pg_current_wal_lsn()::text`).Scan(&before) }); err != nil {
		return err
	}
	err = s.until(ctx, func() error {
		return s.db.QueryRow(ctx, `SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= $1::text::pg_lsn`, before).Scan()
	})
	if err != nil {
		return err
	}

	resume := link.Stall()
	pause.For(ctx, f.lasts/2)
	primary.Close()
	link.Close()
	resume()
	s.toPostgres.Retarget(standby.Address())
	err = s.until(ctx, func() error {
		return s.db.QueryRow(ctx, `SELECT WHERE CASE WHEN pg_is_in_recovery() THEN pg_promote() ELSE true END`).Scan()
	})
	for _, p := range s.processes {
		p.proxy.Retarget(standby.Address())
	}
	return err
}
