package engine

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/store"
)

func TestTheMeterTellsAHungHandlerFromABusyOrAHeldOne(t *testing.T) {
	// after gives a meter a measurement and a reading every 5 seconds for 3 minutes.
	after := func(heldBack bool, step func(n int64) (flow.Spans, reading, error)) (r store.Report) {
		var m meter
		for n := range int64(37) {
			now := time.Unix(1000+5*n, 0)
			spans, seen, err := step(n)
			m.measured(now, flow.Backlog{Spans: spans}, err)
			r = m.report(now, seen, heldBack, false)
		}
		return r
	}
	working := func(n int64) reading { return reading{tally: tally{handled: 50 * n, finished: 50 * n}, busy: true} }

	keepingUp := after(false, func(n int64) (flow.Spans, reading, error) {
		return flow.Spans{0: {From: 50 * n, To: 50*n + 9}, 1: {From: 7, To: 7}}, working(n), nil
	})
	require.Equal(t, store.Report{Rate: 10, Lag: new(int64(9))}, keepingUp)

	behind := after(false, func(n int64) (flow.Spans, reading, error) {
		return flow.Spans{0: {From: 50 * n, To: 9000}}, working(n), nil
	})
	require.Equal(t, store.Report{Rate: 10, Lag: new(int64(7200)), Trailing: true, LagAge: 3 * time.Minute}, behind)

	onePartitionStuck := func(n int64) (flow.Spans, reading, error) {
		return flow.Spans{0: {From: 50 * n, To: 50 * n}, 1: {From: 7, To: 8}}, working(n), nil
	}
	require.Equal(t, 3*time.Minute, after(false, onePartitionStuck).StalledFor)
	require.Zero(t, after(true, onePartitionStuck).StalledFor)

	nothingFinishes := after(false, func(int64) (flow.Spans, reading, error) { return nil, reading{busy: true, breakerOpen: true}, nil })
	require.Equal(t, store.Report{StalledFor: 3 * time.Minute, BreakerOpenFor: 3 * time.Minute}, nothingFinishes)

	noBroker := after(false, func(int64) (flow.Spans, reading, error) { return nil, reading{}, errors.New("no broker") })
	require.Equal(t, store.Report{StalledFor: 3 * time.Minute, Obstacle: "no broker"}, noBroker)
}

func TestAHandlerThatWaitsOnlyForItsRateIsNotHung(t *testing.T) {
	stalledFor := func(running int) time.Duration {
		h := &handler{unsettled: 5, tally: tally{running: running}, limits: limits{rate: 0.001, cancel: func() {}}}
		var m meter
		m.report(time.Unix(1000, 0), h.read(), false, true)
		return m.report(time.Unix(1180, 0), h.read(), false, true).StalledFor
	}
	require.Zero(t, stalledFor(0))
	require.Equal(t, 3*time.Minute, stalledFor(1))
}
