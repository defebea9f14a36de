package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
)

// trial is one run of one side. It has its own schema, which is first on the
// search path of its pools, and its own topics.
type trial struct {
	stack *stack
	// name is unique in the run, and is that of the schema.
	name string
	pool *pgxpool.Pool
	log  *slog.Logger

	brokers []string
	topics  []string
	// topicPrefix keeps the topics of later workloads apart from those of earlier ones.
	topicPrefix string

	profiled bool
	logLevel slog.LevelVar
	trips    atomic.Int64
	fail     context.CancelCauseFunc
	cleanups []func() error
}

func (s *stack) try(ctx context.Context, side *side, profiled bool) (figures, error) {
	s.trials++
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	t := &trial{stack: s, name: fmt.Sprint("bench_", s.trials), profiled: profiled, fail: fail}
	t.logLevel.Set(slog.LevelWarn)
	t.log = slog.New(slog.NewTextHandler(s.progress, &slog.HandlerOptions{Level: &t.logLevel}))

	var got figures
	err := t.open(ctx)
	if err == nil {
		got, err = side.run(ctx, t)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	t.silence() // Watermill logs its own shutdown as errors
	for _, cleanup := range slices.Backward(t.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return got, err
}

func (t *trial) open(ctx context.Context) (err error) {
	t.cleanup(func() error { return t.stack.dropSchema(t.name) })
	if err := millrace.Migrate(ctx, t.stack.admin, millrace.MigrateConfig{Schema: t.name}); err != nil {
		return err
	}
	t.pool, err = t.connect(ctx, t.stack.postgres.URL)
	return err
}

// cleanup runs fn when the trial ends, before what was registered earlier.
func (t *trial) cleanup(fn func() error) { t.cleanups = append(t.cleanups, fn) }

// background runs fn until the trial ends. An error before that fails the trial.
func (t *trial) background(ctx context.Context, fn func(context.Context) error) {
	ctx, stop := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := fn(ctx); err != nil && ctx.Err() == nil {
			t.fail(err)
		}
	}()
	t.cleanup(func() error {
		stop()
		<-done
		return nil
	})
}

func (t *trial) silence() { t.logLevel.Set(slog.LevelError + 1) }

func (t *trial) watermillLog() watermill.LoggerAdapter { return watermill.NewSlogLogger(t.log) }

// size applies --scale, and leaves enough to show that the work is done correctly.
func (t *trial) size(full int) int { return max(int(float64(full)*t.stack.scale), min(full, 8)) }

func (t *trial) exec(ctx context.Context, sql string, args ...any) error {
	_, err := t.pool.Exec(ctx, sql, args...)
	return err
}

// settle takes what loading left behind out of the way of the timed part. Only
// name tables that have rows: plans made for an empty one are poor once it grows.
func (t *trial) settle(ctx context.Context, loaded ...string) error {
	for _, table := range loaded {
		if err := t.exec(ctx, `VACUUM (ANALYZE) `+table); err != nil {
			return err
		}
	}
	runtime.GC()
	return t.exec(ctx, `CHECKPOINT`)
}

// expect waits for a query's one number to be want.
func (t *trial) expect(ctx context.Context, want int, query string) error {
	err := await(ctx, want, func() (got int, err error) {
		err = t.pool.QueryRow(ctx, query).Scan(&got)
		return got, err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	return nil
}

// keep gives the trial a table that takes long to load, in place of its own. The
// first trial of the group to ask for it under this key loads it.
func (t *trial) keep(ctx context.Context, key, table string, load func() error) error {
	store := "kept_" + key
	if !slices.Contains(t.stack.kept, store) {
		if err := errors.Join(load(), t.exec(ctx, `CREATE SCHEMA `+store)); err != nil {
			return err
		}
		t.stack.kept = append(t.stack.kept, store)
	} else if err := t.exec(ctx, fmt.Sprintf(`DROP TABLE %s; ALTER TABLE %s.%[1]s SET SCHEMA %[3]s`, table, store, t.name)); err != nil {
		return err
	}
	t.cleanup(func() error {
		return t.exec(context.WithoutCancel(ctx), fmt.Sprintf(`ALTER TABLE %s SET SCHEMA %s`, table, store))
	})
	return nil
}

const (
	pollEvery = 4 * time.Millisecond
	// patience is how long work may stand still before the trial fails.
	patience = time.Minute
)

// await polls a count until it is want. It fails if the count passes want or stalls.
func await(ctx context.Context, want int, count func() (int, error)) error {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for last, moved := 0, time.Now(); ; {
		got, err := count()
		switch {
		case err != nil || got == want:
			return err
		case got > want:
			return fmt.Errorf("counted %d where %d were expected", got, want)
		case got != last:
			last, moved = got, time.Now()
		case time.Since(moved) > patience:
			return fmt.Errorf("stuck at %d of %d for %v", got, want, patience)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
