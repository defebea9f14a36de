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

func TestTheMedianOfTheRoundsRatiosDecides(t *testing.T) {
	t.Parallel()
	ours, baseline := &side{name: "ours"}, &side{name: "theirs"}
	r := &report{Scale: 0.5}
	r.add(measure{"fast", perSecond, ours, baseline, atLeast(3)}, rates(3000, 9000, 4000), rates(1000, 1000, 2000))
	require.NoError(t, r.failure(true))

	r.add(measure{"once", perSecond, ours, baseline, atMost(2)}, rates(12), rates(2, 4, 12))
	r.add(measure{"alone", perSecond, ours, nil, target{}}, rates(1), outcome{})
	require.NoError(t, r.failure(false))
	require.EqualError(t, r.failure(true), "once missed its target of <= 2x")

	r.add(measure{"broken", perSecond, ours, baseline, atLeast(1)}, rates(5), outcome{err: errors.New("lost one")})
	require.EqualError(t, r.failure(false), "broken failed: lost one")

	var out strings.Builder
	require.NoError(t, formats["markdown"](r, &out))
	require.Contains(t, out.String(), `
| fast | 4,000/s | 1,000/s | theirs | 3.00x | 2.00-9.00 | >= 3x | met |
| once | 12.0/s | 4.00/s | theirs | 3.00x | 1.00-6.00 | <= 2x | MISSED |
| alone | 1.00/s |  |  |  |  |  |  |
| broken | 5.00/s |  |  |  |  | >= 1x | FAILED |
`)
	require.Contains(t, out.String(), "SCALED DOWN")
}
