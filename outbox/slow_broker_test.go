package outbox_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/pause"
)

func TestABrokerThatIsSlowForAMomentCausesNoRepeats(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	k.relay()
	r.commit(valued("orders", "k", "before")...)
	r.until(nothingPending)

	requests := make(chan kmsg.Request, 100)
	k.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		requests <- request
		if len(requests) == 1 {
			k.SleepControl(func() { pause.For(t.Context(), 1500*time.Millisecond) })
		}
		return nil, nil, false
	})
	r.commit(valued("orders", "k", "slow")...)
	r.until(nothingPending)
	require.Len(t, requests, 1, "the event was sent again")
}
