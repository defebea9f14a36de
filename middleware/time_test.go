package middleware_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
)

// A batch, a discard and a lone message must agree on an event's time, or a repeat
// could look newer than its own pruned claim.
func TestEveryDriverClaimsAnEventAtTheSameTime(t *testing.T) {
	eachDriver(t, func(t *testing.T, r *rig) {
		handle := r.once(noInbox).Handle(r.effect)
		for _, at := range []string{"2020-01-02T00:00:00.000001999Z", "2020-01-02T20:00:00.000001+20:00"} {
			m := msg("k", at)
			m.Metadata[millrace.MetaTime] = at
			require.NoError(t, handle(m))
		}
		want := time.Date(2020, 1, 2, 0, 0, 0, 1000, time.UTC)
		require.EqualValues(t, 2, r.Int(t, `SELECT count(*) FROM {schema}.processed_events WHERE event_time = $1`, want))
	})
}
