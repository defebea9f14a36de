package saga_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/saga"
)

// dropRoutes leaves the sagas as the first release saves them.
func (s *shop) dropRoutes() {
	s.home.Exec(s, `UPDATE {schema}.sagas SET state = (state::jsonb - 'routes')::json`)
}

func TestASagaWaitsWhileAStepHasMovedWithoutANewVersion(t *testing.T) {
	t.Parallel()
	elsewhere := saga.Send(saga.Command[string, saga.None]{Name: "a", Topic: "elsewhere"}, same)
	for want, change := range map[string]func([]saga.Step[string]){
		`Pivot has moved to or from "b"`:                     func(s []saga.Step[string]) { s[1].Pivot = true },
		`action of "a" has moved from bookings to elsewhere`: func(s []saga.Step[string]) { s[0].Do = elsewhere },
		`Undo of "a" has moved from bookings to elsewhere`:   func(s []saga.Step[string]) { s[0].Undo = elsewhere },
		`"a" has lost its Undo`:                              func(s []saga.Step[string]) { s[0].Undo = saga.Action[string]{} },
		`to (local)`: func(s []saga.Step[string]) {
			s[1].Do = saga.Local(func(context.Context, pgx.Tx, *string) error { return nil })
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip, moved, next := s.trip("a", "b"), s.trip("a", "b"), s.tap()
			change(moved.Steps)
			s.define(trip)
			s.start(trip, "1")
			stop := s.orchestrate(moved)
			s.answer(next("a"), "ok", `"a"`)
			require.Contains(t, s.await("1", saga.Waiting).Problem, want)
			stop()

			s.expire()
			s.orchestrate(trip)
			s.answer(next("b"), "rejected", "full")
			s.answer(next("una"), "ok", "")
			s.await("1", saga.Compensated)
		})
	}
}

func TestASagaTakesUpAnUndoThatWasAdded(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	without, next := s.trip("a", "b"), s.tap()
	without.Steps[0].Undo = saga.Action[string]{}
	s.define(without)
	s.start(without, "1")
	s.orchestrate(s.trip("a", "b"))
	s.answer(next("a"), "ok", `"a"`)
	s.answer(next("b"), "rejected", "full")
	next("una")
}

func TestASagaStoredWithoutRoutesGoesOnUnlessThePivotIsNowBehindIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, moved, next := s.trip("a", "b"), s.trip("a", "b"), s.tap()
	moved.Steps[0].Pivot, moved.Steps[1].Undo = true, saga.Action[string]{}
	stop := s.orchestrate(trip)
	s.start(trip, "1")
	s.dropRoutes()
	s.answer(next("a"), "ok", `"a"`)
	b := next("b")
	stop()

	s.dropRoutes()
	s.orchestrate(moved)
	s.answer(b, "rejected", "full")
	require.Contains(t, s.await("1", saga.Waiting).Problem, `Pivot has moved to "a"`)
}
