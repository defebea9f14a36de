package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func rates(values ...float64) outcome {
	var o outcome
	for _, value := range values {
		o.rounds = append(o.rounds, figures{perSecond: value})
	}
	return o
}

func TestTheGeometricMeanOfTheRoundsRatiosDecides(t *testing.T) {
	t.Parallel()
	ours, baseline := &side{name: "ours"}, &side{name: "theirs"}
	r := &report{Scale: 0.5}
	r.add(measure{"fast", perSecond, ours, baseline, atLeast(3)}, rates(2000, 8000, 32000), rates(1000, 2000, 4000))
	require.NoError(t, r.failure(true))

	r.add(measure{"once", perSecond, ours, baseline, atMost(2)}, rates(12), rates(2, 4, 8))
	r.add(measure{"alone", perSecond, ours, nil, target{}}, rates(1), outcome{})
	require.NoError(t, r.failure(false))
	require.EqualError(t, r.failure(true), "once missed its target of <= 2x")

	r.add(measure{"broken", perSecond, ours, baseline, atLeast(1)}, rates(5), outcome{err: errors.New("lost one")})
	require.EqualError(t, r.failure(false), "broken failed: lost one")

	var out strings.Builder
	require.NoError(t, formats["markdown"](r, &out))
	require.Contains(t, out.String(), `
| fast | 8,000/s |  | 2,000/s |  | theirs | 4.00x ±459% | 2.00-8.00 | 3 | >= 3x | met |
| once | 12.0/s |  | 4.00/s |  | theirs | 3.00x ±459% | 1.50-6.00 | 3 | <= 2x | MISSED |
| alone | 1.00/s |  |  |  |  |  |  | 1 |  |  |
| broken | 5.00/s |  |  |  |  |  |  | 1 | >= 1x | FAILED |
`)
	require.Contains(t, out.String(), "SCALED")
}

func TestRoundsGoOnUntilTheRatioOrTheVerdictIsKnown(t *testing.T) {
	t.Parallel()
	noisy, steady := rates(90, 110, 100), rates(99, 101, 100)
	for name, c := range map[string]struct {
		ours             outcome
		target           target
		precise, settled bool
	}{
		"too few rounds":            {rates(100, 100), atLeast(1), false, false},
		"noisy, near its target":    {noisy, atLeast(1), false, false},
		"noisy, far above":          {noisy, atLeast(0.5), false, true},
		"noisy, far below":          {noisy, atLeast(2), false, true},
		"steady, near its target":   {steady, atLeast(1), false, true},
		"precise, too few rounds":   {steady, atLeast(0.5), true, false},
		"precise, noisy, far above": {rates(80, 120, 80, 120, 80, 120), atLeast(0.5), true, false},
		"precise and steady":        {rates(95, 105, 95, 105, 95, 105), atLeast(1), true, true},
		"failed":                    {outcome{err: errors.New("lost one")}, atLeast(1), true, true},
	} {
		m := measure{name, perSecond, &side{}, &side{}, c.target}
		got := group{precise: c.precise}.settled(m, newRow(m, c.ours, rates(100)), len(c.ours.rounds))
		require.Equal(t, c.settled, got, name)
	}
}

func TestARateComesWithItsCPUTime(t *testing.T) {
	t.Parallel()
	ours := outcome{rounds: []figures{{perSecond: 1, processCPU: 30, postgresCPU: 50}, {perSecond: 1, processCPU: 40, postgresCPU: 70}}}
	require.Contains(t, newRow(measure{unit: perSecond, ours: &side{}}, ours, outcome{}).cells(), "35.0 + 60.0 µs")
}
