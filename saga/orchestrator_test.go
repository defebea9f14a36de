package saga_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func TestConcurrentRepliesMoveASagaOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	// The first reply to get this far stays until another is waiting for the saga.
	onEnd := trip.OnEnd
	trip.OnEnd = func(ctx context.Context, tx pgx.Tx, data string, outcome saga.Outcome) error {
		if _, err := tx.Exec(ctx, s.home.SQL(`LOCK {schema}.effects`)); err != nil {
			return err
		}
		return onEnd(ctx, tx, data, outcome)
	}
	s.orchestrate(trip)
	s.start(trip, "1")
	a := next("a")
	gate, err := s.home.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer gate.Rollback(t.Context())
	_, err = gate.Exec(t.Context(), s.home.SQL(`LOCK {schema}.effects`))
	require.NoError(t, err)
	for waiting := range int64(2) {
		s.answer(a, "ok", `"a"`)
		s.eventually("the reply is waiting", func() bool { return s.waiting(s.home.Schema) > waiting })
	}
	require.NoError(t, gate.Rollback(t.Context()))

	info := s.until("1", func(info saga.Info) bool { return info.Ignored == 1 })
	require.Equal(t, saga.Completed, info.Status)
	require.JSONEq(t, `"1 a"`, string(info.Data))
	require.Equal(t, "completed", s.effects(s.home, "1"))
}

func (s *shop) waiting(schema string) int64 {
	return s.home.Int(s, `SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, $1) > 0`, schema)
}

func TestAnIDStartsOneSagaUntilThatIsPruned(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a")
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.bookings(nil)...)

	var started atomic.Int32
	var starters sync.WaitGroup
	for range 8 {
		starters.Go(func() {
			if s.start(trip, "1") {
				started.Add(1)
			}
		})
	}
	starters.Wait()
	require.EqualValues(t, 1, started.Load())
	s.await("1", saga.Completed)
	require.NoError(t, s.orders.Prune(t.Context()))
	require.False(t, s.start(trip, "1"))
	require.Equal(t, "a", s.effects(s.away, "1"))

	s.home.Exec(t, `UPDATE {schema}.sagas SET wake_at = wake_at - interval '30 days 2 hours'`)
	require.NoError(t, s.orders.Prune(t.Context()))
	require.True(t, s.start(trip, "1"))
	s.await("1", saga.Completed)
	require.Equal(t, "a, a", s.effects(s.away, "1"), "the participant must not take it for the old saga")
}

func TestStartJoinsTheCallersTransaction(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a")
	s.define(trip)
	db := stdlib.OpenDBFromPool(s.home.Pool)
	defer db.Close()
	for kept := range int64(2) {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		for id, want := range map[string]string{"": "is empty", "1\r\n": "control characters", strings.Repeat("x", 256): "255 bytes"} {
			_, err = trip.Start(t.Context(), s.orders, outbox.SQL(tx), id, "")
			require.ErrorContains(t, err, want)
		}
		_, err = trip.Start(t.Context(), s.orders, outbox.SQL(tx), "1", strings.Repeat("x", saga.MaxBytes))
		require.ErrorContains(t, err, "over the limit")

		started, err := trip.Start(t.Context(), s.orders, outbox.SQL(tx), "1'; --", "\x00")
		require.NoError(t, err)
		require.True(t, started)
		require.NoError(t, []func() error{tx.Rollback, tx.Commit}[kept]())
		require.Equal(t, kept, s.home.Int(t, `SELECT count(*) FROM {schema}.sagas`))
		require.Equal(t, kept, s.home.Int(t, `SELECT count(*) FROM {schema}.outbox`))
	}
}

func TestASagaWaitsVisiblyForItsDefinition(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*saga.Definition[string]){
		"has no version 1 of trip": func(d *saga.Definition[string]) { d.Version = 2 },
		"give the new ones a new":  func(d *saga.Definition[string]) { slices.Reverse(d.Steps) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip, other := s.trip("a", "b"), s.trip("a", "b")
			change(&other)
			s.participate(saga.ParticipantConfig{}, s.bookings(nil)...)
			s.define(trip)
			s.start(trip, "1")
			stop := s.orchestrate(other)
			require.Contains(t, s.await("1", saga.Waiting).Problem, want)
			s.expire() // its reply came in time, so the wait must not be held against it
			stop()

			other.Version = 2
			s.orchestrate(trip, other)
			s.start(other, "2")
			require.Empty(t, s.await("1", saga.Completed).Problem)
			require.Equal(t, "a, b", s.effects(s.away, "1"))
			require.Equal(t, 2, s.await("2", saga.Completed).Version)
		})
	}
}

func TestStaleDeadlinesAndLateRepliesAreIgnoredAndCounted(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a", "b"), s.tap()
	s.orchestrate(trip)
	s.start(trip, "1")
	a := next("a")
	s.answer(a, "ok", `"a"`)
	b := next("b")
	require.Equal(t, "1", b.Metadata[millrace.MetaCorrelationID])
	require.NotEmpty(t, b.Metadata[millrace.MetaCausationID])
	ignored := func(n int, status saga.Status) {
		t.Helper()
		require.Equal(t, status, s.until("1", func(info saga.Info) bool { return info.Ignored == n }).Status)
	}

	s.home.Exec(t, `UPDATE {schema}.sagas SET due_at = now(), wake_at = now()`) // as a's deadline would have it
	ignored(1, saga.Running)
	s.answer(a, "rejected", "late")
	ignored(2, saga.Running)

	s.expire()
	require.Equal(t, "false", next("unb").Metadata["saga_committed"])
	s.answer(b, "ok", `"b"`)
	ignored(3, saga.Compensating)
	s.expire()
	again := next("unb")
	require.Equal(t, "true", again.Metadata["saga_committed"])
	require.Equal(t, b.Metadata["saga_key"], again.Metadata["saga_key"])
	s.answer(again, "ok", "")
	s.answer(next("una"), "ok", "")
	s.await("1", saga.Compensated)
	s.answer(b, "ok", `"b"`)
	ignored(4, saga.Compensated)
	require.Equal(t, "compensated", s.effects(s.home, "1"))
}

func TestAFailingLocalStepOrHookSticksItsOwnSagaOnly(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	var mended atomic.Bool
	faulty := func(ctx context.Context, tx pgx.Tx, where string) error {
		if err := note(ctx, tx, s.home, where); err != nil || mended.Load() {
			return err
		}
		switch saga.ID(ctx) {
		case where + " error":
			return errors.New("odd \x00\xff bytes")
		case where + " panic":
			panic("oh no")
		case where + " swallowed":
			_, _ = tx.Exec(ctx, `SELECT 1/0`)
		case where + " slow":
			_, err := tx.Exec(ctx, `SELECT pg_sleep(60)`)
			return err
		case where + " rejection":
			return fmt.Errorf("wrapped: %w", saga.Reject("no"))
		}
		return nil
	}
	trip := saga.Definition[string]{Name: "trip", Version: 1, Steps: []saga.Step[string]{{
		Name: "step", Timeout: time.Second,
		Do: saga.Local(func(ctx context.Context, tx pgx.Tx, data *string) error {
			*data += "!"
			return faulty(ctx, tx, "step")
		}),
	}}, OnEnd: func(ctx context.Context, tx pgx.Tx, _ string, _ saga.Outcome) error { return faulty(ctx, tx, "end") }}
	s.orchestrate(trip)

	problems := map[string]string{
		"step error": "odd", "step panic": "oh no", "step swallowed": "not returned", "step slow": "statement timeout",
		"end error": "odd", "end rejection": "wrapped: no",
	}
	for id := range problems {
		s.start(trip, id)
	}
	s.start(trip, "healthy")
	s.start(trip, "step rejection")
	s.await("healthy", saga.Completed)
	require.Equal(t, "no", s.await("step rejection", saga.Compensated).Reason)
	require.Equal(t, "end", s.effects(s.home, "step rejection"))
	for id, problem := range problems {
		require.Contains(t, s.await(id, saga.Stuck).Problem, problem)
	}
	require.NoError(t, s.orders.Prune(t.Context()))

	mended.Store(true)
	for id := range problems {
		require.NoError(t, s.orders.Resume(t.Context(), "trip", id))
	}
	for id := range problems {
		require.JSONEq(t, `"`+id+`!"`, string(s.await(id, saga.Completed).Data))
		require.Equal(t, "step, end", s.effects(s.home, id))
	}
}

func TestAResultThatCannotBeDecodedSticksTheSagaUntilItIsAborted(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a", "b"), s.tap()
	s.orchestrate(trip)
	s.start(trip, "1")
	s.answer(next("a"), "ok", `{`)
	info, err := s.orders.Wait(t.Context(), "trip", "1")
	require.ErrorIs(t, err, saga.ErrStuck)
	require.Contains(t, info.Problem, "decode the result of a")

	require.NoError(t, s.orders.Abort(t.Context(), "trip", "1", "giving up"))
	s.answer(next("una"), "ok", "")
	info, err = s.orders.Wait(t.Context(), "trip", "1")
	require.NoError(t, err)
	require.Equal(t, saga.Outcome{ID: "1", Status: saga.Compensated, Step: "a", Cause: saga.Aborted, Reason: "giving up"}, info.Outcome)
}

func TestSagasRunInEveryQueryModeAndIsolation(t *testing.T) {
	t.Parallel()
	for name, tune := range map[string]func(*pgxpool.Config){
		"exec":   func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec },
		"simple": func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol },
		"serializable": func(cfg *pgxpool.Config) {
			cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, tune)
			trip := s.trip("a", "b")
			trip.Steps[1].Timeout, trip.Steps[1].Attempts = 50*time.Millisecond, 1000
			s.orchestrate(trip)
			p := s.participate(saga.ParticipantConfig{}, s.bookings(func(_ context.Context, command string, _ saga.PastAction) error {
				return map[string]error{"b": errors.New("down")}[command]
			})...)
			const id = `{"é\'`
			s.start(trip, id)
			require.Equal(t, saga.TimedOut, s.await(id, saga.Compensated).Cause)
			require.Equal(t, "a, unb of nothing, una", s.effects(s.away, id))

			require.NoError(t, errors.Join(s.orders.Prune(t.Context()), p.Prune(t.Context()), s.orders.Abort(t.Context(), "trip", id, "")))
			filter := saga.Filter{Name: "trip", ID: id, Version: 1}
			infos, err := s.orders.List(t.Context(), filter, saga.Page{After: saga.Info{Since: time.Now().Add(time.Hour)}.Cursor()})
			require.NoError(t, err)
			require.Len(t, infos, 1)
			counts, err := s.orders.Count(t.Context(), filter, 0)
			require.NoError(t, err)
			require.EqualValues(t, 1, counts[saga.Compensated])
		})
	}
}

func TestAnActionThatChangedUnderASagaWithoutRoutesSticksItUntilItIsRestored(t *testing.T) {
	t.Parallel()
	local := saga.Local(func(context.Context, pgx.Tx, *string) error { return nil })
	for name, change := range map[string]func(*saga.Step[string]){
		"its undo is gone": func(step *saga.Step[string]) { step.Undo = saga.Action[string]{} },
		"it is now local":  func(step *saga.Step[string]) { step.Do, step.Undo = local, local },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip, changed, next := s.trip("a"), s.trip("a"), s.tap()
			change(&changed.Steps[0])
			stop := s.orchestrate(trip)
			s.start(trip, "1")
			next("a")
			s.expire()
			next("una")
			stop()

			s.dropRoutes()
			stop = s.orchestrate(changed)
			s.expire()
			require.Contains(t, s.await("1", saga.Stuck).Problem, "new Version")
			stop()

			s.orchestrate(trip)
			require.NoError(t, s.orders.Resume(t.Context(), "trip", "1"))
			s.answer(next("una"), "ok", "")
			s.await("1", saga.Compensated)
		})
	}
}

func TestAFailureAmongSagasThatShareASavepointCostsTheOthersNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.share = true
	local := func(what string) saga.Action[string] {
		return saga.Local(func(ctx context.Context, tx pgx.Tx, data *string) error {
			*data += " " + what
			var timeout string
			if err := tx.QueryRow(ctx, `SHOW statement_timeout`).Scan(&timeout); err != nil {
				return err
			}
			if err := note(ctx, tx, s.home, what+" "+timeout); err != nil || what != "b" || saga.ID(ctx) != "7" {
				return err
			}
			return saga.Reject("no")
		})
	}
	trip := s.trip()
	trip.Steps = []saga.Step[string]{
		{Name: "a", Do: local("a"), Undo: local("una"), Timeout: time.Hour, UndoTimeout: 2 * time.Hour},
		{Name: "b", Do: local("b"), Timeout: 2 * time.Hour},
	}
	s.define(trip)
	for i := range 20 {
		s.start(trip, fmt.Sprint(i))
	}
	s.serve(s.orders.Register)
	for i := range 20 {
		id, status, data, effects := fmt.Sprint(i), saga.Completed, " a b", "a 1h, b 2h, completed"
		if i == 7 {
			status, data, effects = saga.Compensated, " a una", "a 1h, una 2h, compensated"
		}
		info := s.await(id, status)
		require.JSONEq(t, `"`+id+data+`"`, string(info.Data))
		require.Equal(t, effects, s.effects(s.home, id))
		require.Len(t, info.History, map[bool]int{false: 4, true: 5}[i == 7])
	}
}
