//go:build !apachekafka

package steering_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/admin"
)

func rebuild(ctx context.Context, a *admin.Admin, handler admin.HandlerRef, empty func() error) error {
	if err := a.Pause(ctx, handler); err != nil {
		return err
	}
	if err := a.Replay(ctx, handler, time.Time{}); err != nil { // from the start
		return err
	}
	if err := a.Await(ctx, handler); err != nil {
		return err
	}
	if err := empty(); err != nil {
		return err
	}
	return a.Resume(ctx, handler)
}

func TestAReadModelIsRebuiltUnderLoadAlsoIfTheFirstTryStopsHalfWay(t *testing.T) {
	r := newRig(t)
	r.start(setup{})
	r.start(setup{})
	r.publish(1000)
	r.awaitRows("effects", 1)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()

	require.ErrorIs(t, rebuild(ctx, r.Admin, totals, func() error { return errDown }), errDown)
	r.publish(50)
	require.NoError(t, rebuild(ctx, r.Admin, totals, func() error {
		_, err := r.Pool.Exec(ctx, r.SQL(`TRUNCATE {schema}.effects`))
		return err
	}))
	r.publish(50)
	r.until(totals, replayed)
	r.requireEffects(0)
}
