//go:build unix

package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
)

// Half of the fragile handler's keys get into trouble: more in each consumer than it
// has connections.
var (
	troubledKeys = keys[fragile].first(48)
	healthyKeys  = keys[fragile].after(48)
	// otherHandlers are keys of a single handler and of a batch handler.
	otherHandlers = []keyRange{keys[single].first(20), keys[bulk].first(60)}
	everyoneElse  = append([]keyRange{healthyKeys}, otherHandlers...)
)

// slowHandler has each troubled message hold its connection for an eighth of the
// patience, with a backlog that outlasts it. Another handler's key gets 16 events, so
// it runs out of time if it waits for a slow message before each.
func (s *system) slowHandler(ctx context.Context, f fault) error {
	t, end := s.dependency.begin(ctx, func(key int, when string) (time.Duration, int) {
		if troubledKeys.has(key) && when == afterWrite {
			return s.patience / 8, http.StatusOK
		}
		return 0, http.StatusOK
	})
	defer end()
	if err := s.provoke(ctx, f, t, 9, troubledKeys); err != nil {
		return err
	}
	return s.watch(ctx, f, 16, otherHandlers...)
}

// hungHandler hangs the troubled keys before their write, but for two that hang after
// it and so keep their connections.
func (s *system) hungHandler(ctx context.Context, f fault) error {
	t, end := s.dependency.begin(ctx, func(key int, when string) (time.Duration, int) {
		if troubledKeys.first(2).has(key) && when == afterWrite || troubledKeys.after(2).has(key) {
			return time.Hour, http.StatusOK
		}
		return 0, http.StatusOK
	})
	defer end()
	if err := s.provoke(ctx, f, t, 1, troubledKeys); err != nil {
		return err
	}
	return s.watch(ctx, f, 1, everyoneElse...)
}

// lockedRows has another session hold the rows that the troubled keys write to.
func (s *system) lockedRows(ctx context.Context, f fault) error {
	var locker pgx.Tx
	err := s.until(ctx, func() (err error) {
		if locker, err = s.db.Begin(ctx); err != nil {
			return err
		}
		_, err = locker.Exec(ctx, `SELECT FROM sinks WHERE key >= $1 AND key < $2 FOR UPDATE`, troubledKeys.from, troubledKeys.to)
		if err != nil {
			return errors.Join(err, locker.Rollback(ctx))
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer locker.Rollback(ctx)

	t, end := s.dependency.begin(ctx, func(int, string) (time.Duration, int) { return 0, http.StatusOK })
	defer end()
	if err := s.provoke(ctx, f, t, 1, troubledKeys); err != nil {
		return err
	}
	return s.watch(ctx, f, 1, everyoneElse...)
}

// failingDependency fails every call for longer than a message's attempts would last.
// The verdict shows whether any became a dead letter, and whether work resumed.
func (s *system) failingDependency(ctx context.Context, f fault) error {
	t, end := s.dependency.begin(ctx, func(int, string) (time.Duration, int) { return 0, http.StatusServiceUnavailable })
	defer end()
	if err := s.provoke(ctx, f, t, 1, keys[fragile]); err != nil {
		return err
	}
	return s.watch(ctx, f, 1, otherHandlers...)
}

// provoke gives each key some events, waits for a handler to meet the trouble, and
// leaves the rest of them time to do so.
func (s *system) provoke(ctx context.Context, f fault, t *trouble, each int, keys keyRange) error {
	if err := s.write(ctx, each, keys); err != nil {
		return err
	}
	err := s.until(ctx, func() error {
		if !t.met.Load() {
			return errors.New("no handler has called the dependency")
		}
		return nil
	})
	pause.For(ctx, f.lasts)
	return err
}
