package outbox_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/testenv"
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

func TestAPartitionThatIsSlowToCatchUpDoesNotPauseTheOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	outage := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: "audit", Err: kerr.UnknownServerError, Count: -1})
	k.relay()
	r.commit(valued("audit", "k", "probe", "slow page")...)
	r.until(`(SELECT count(*) = 2 FROM {schema}.outbox_parked)`)

	slowPage, nextPage, release := make(chan bool, 100), make(chan bool, 100), make(chan bool)
	k.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch sent := request.AppendTo(nil); {
		case bytes.Contains(sent, []byte("slow page")):
			slowPage <- true
			k.SleepControl(func() { pause.For(t.Context(), 3200*time.Millisecond) })
		case bytes.Contains(sent, []byte("next page")):
			nextPage <- true
			k.SleepControl(func() {
				select {
				case <-release:
				case <-t.Context().Done():
				}
			})
		}
		return nil, nil, false
	})
	outage.Remove()
	testenv.Await(t, slowPage)
	r.commit(valued("audit", "k", "next page")...)
	testenv.Await(t, nextPage)
	r.commit(valued("orders", "k", "other topic")...)
	k.awaitValue("orders", "k", "other topic")
	close(release)
	r.until(nothingPending)
	require.Empty(t, nextPage, "the sender was paused until the page timed out, and it was sent again")
}
