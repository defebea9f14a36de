//go:build unix

package main

import (
	"context"
	"errors"
	"slices"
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

// readOnly makes new sessions read-only for a while, as a failover to the wrong node
// does, and has the relays and consumers connect again. Those sessions stay read-only
// afterwards, and no other fault may close them until work has resumed.
func (s *system) readOnly(ctx context.Context, f fault) error {
	if err := s.until(ctx, func() error { return s.exec(ctx, `ALTER ROLE postgres SET default_transaction_read_only = on`) }); err != nil {
		return err
	}
	for _, name := range slices.Concat(relays, consumers) {
		s.processes[name].proxy.Cut()
	}
	pause.For(ctx, f.lasts)
	if err := s.exec(ctx, `ALTER ROLE postgres RESET default_transaction_read_only`); err != nil {
		return err
	}
	return s.watch(ctx, f, 1, otherHandlers...)
}

// promote fails over to a synchronous standby. The standby is cut off first, so the
// primary dies with commits in its WAL that the standby never gets.
func (s *system) promote(ctx context.Context, f fault) error {
	return s.failOver(ctx, func(cutOff func()) {
		cutOff()
		pause.For(ctx, f.lasts/2)
	})
}

// cancelWait is promote, with the commits that wait for the standby cancelled meanwhile.
// They succeed and their rows are visible, but the promoted standby has none of them.
func (s *system) cancelWait(ctx context.Context, f fault) error {
	return s.failOver(ctx, func(cutOff func()) {
		// This leaves events that the standby has, and whose effects it will not get.
		resume := s.stalled(consumers...)
		pause.For(ctx, 500*time.Millisecond)
		cutOff()
		resume()

		cancelling, stop := context.WithTimeout(ctx, f.lasts+time.Second)
		defer stop()
		var cancelled int64
		for pause.For(cancelling, 100*time.Millisecond) {
			// Sessions without a name are the harness's own. A try that fails is made up for by the next.
			tag, _ := s.db.Exec(cancelling, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity
				WHERE wait_event = 'SyncRep' AND application_name <> '' AND query_start < now() - $1::interval`, cancelAfter)
			cancelled += tag.RowsAffected()
		}
		s.say("    cancelled %d waits for the standby", cancelled)
	})
}

// cancelAfter is how long a commit waits before it is taken to be stuck.
const cancelAfter = 300 * time.Millisecond

// failOver starts a synchronous standby, and promotes it once lastMoments has returned.
// That is given the function that cuts the standby off, and must call it.
func (s *system) failOver(ctx context.Context, lastMoments func(cutOff func())) error {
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
	pause.For(ctx, time.Second)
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

	var resume func()
	lastMoments(func() { resume = link.Stall() })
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
