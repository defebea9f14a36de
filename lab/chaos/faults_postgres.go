//go:build unix

package main

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/lab/chaos/proxy"
)

func (s *system) set(ctx context.Context, setting string) error {
	return s.until(ctx, func() error {
		return errors.Join(s.exec(ctx, `ALTER SYSTEM SET `+setting), s.exec(ctx, `SELECT pg_reload_conf()`))
	})
}

func (s *system) crash(ctx context.Context, _ fault) error { return s.postgres.Crash(ctx) }

// crashAsync sets up the worst moment for a crash: the relay's progress is on disk, and
// the effects that follow from it are not, so nothing will send those events again.
func (s *system) crashAsync(ctx context.Context, f fault) error {
	if err := s.set(ctx, `synchronous_commit = off`); err != nil {
		return err
	}
	pause.For(ctx, f.lasts)
	defer s.frozen(writers...)() // each of their commits would flush everyone else's
	pause.For(ctx, f.lasts)

	thaw := s.frozen(consumers...)
	var walWriter int
	err := s.until(ctx, func() error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error { return addEvents(ctx, tx, bulk, 0, 20, "SKIP LOCKED") })
	})
	pause.For(ctx, 400*time.Millisecond)
	err = errors.Join(err, s.exec(ctx, `CHECKPOINT`),
		s.db.QueryRow(ctx, `SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'`).Scan(&walWriter))
	if err == nil {
		// It would hand asynchronous commits to the operating system, where they outlive the server.
		err = syscall.Kill(walWriter, syscall.SIGSTOP)
	}
	if thaw(); err != nil {
		return err
	}
	pause.For(ctx, 500*time.Millisecond)
	if err := errors.Join(syscall.Kill(walWriter, syscall.SIGKILL), s.postgres.Crash(ctx)); err != nil {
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
