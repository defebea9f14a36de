package saga_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/saga"
)

func TestASagasCodeSeesNoOtherSagasSettings(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	setTenant := func(ctx context.Context, tx pgx.Tx) error {
		var found string
		if err := tx.QueryRow(ctx, `SELECT coalesce(current_setting('shop.tenant', true), '')`).Scan(&found); err != nil {
			return err
		}
		if found != "" && found != saga.ID(ctx) {
			t.Errorf("%s ran as the tenant %s", saga.ID(ctx), found)
		}
		_, err := tx.Exec(ctx, `SELECT set_config('shop.tenant', $1, true)`, saga.ID(ctx))
		return err
	}
	local := saga.Local(func(ctx context.Context, tx pgx.Tx, _ *string) error { return setTenant(ctx, tx) })
	trip := s.trip("first", "a", "middle", "b")
	trip.Steps[0].Do, trip.Steps[0].Undo = local, local
	trip.Steps[2].Do, trip.Steps[2].Undo = local, local
	trip.OnEnd = func(ctx context.Context, tx pgx.Tx, _ string, _ saga.Outcome) error { return setTenant(ctx, tx) }
	s.define(trip)
	for i := range 30 {
		s.start(trip, fmt.Sprint(i))
	}
	s.participate(saga.ParticipantConfig{}, s.bookings(nil)...)
	s.serve(s.orders.Register)
	for i := range 30 {
		s.await(fmt.Sprint(i), saga.Completed)
	}
}

// The reply to "a" is expected to lead to a command, and so is handled in a batch.
func TestLocalWorkThatABatchRunsIntoGetsATransactionOfItsOwn(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a", "b"), s.tap()
	trip.Steps[0].Undo = saga.Action[string]{}
	s.orchestrate(trip)
	s.start(trip, "1")
	a := next("a")
	require.NoError(t, s.orders.Abort(t.Context(), "trip", "1", ""))
	next("a") // its cancellation
	s.answer(a, "ok", `"a"`)
	s.await("1", saga.Compensated)
	require.Equal(t, "compensated", s.effects(s.home, "1"))
}
