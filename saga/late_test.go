package saga

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// One worker at 80% of its capacity takes actions and undos in the order that they were
// sent. It starts two timeouts late, and each reply needs 20 ms to reach its topic.
func TestABusyParticipantCatchesUpAfterAnOutage(t *testing.T) {
	t.Parallel()
	const timeout, replyTime, sagas = 4 * time.Second, 20 * time.Millisecond, 2000
	for _, work := range []time.Duration{10 * time.Millisecond, 100 * time.Millisecond, 800 * time.Millisecond} {
		t.Run(fmt.Sprint(work), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				sentAt := func(saga int) time.Time { return start.Add(time.Duration(saga) * work * 5 / 4) }
				time.Sleep(2 * timeout)

				var handler runTime
				var undos []time.Time
				completed := make([]bool, sagas)
				for saga := range sagas {
					for len(undos) > 0 && undos[0].Before(sentAt(saga)) {
						undos = undos[1:]
						time.Sleep(work)
					}
					time.Sleep(time.Until(sentAt(saga)))
					action := command{kind: doing, deadline: sentAt(saga).Add(timeout), timeout: timeout}
					if !action.tooLateToStart(time.Now(), handler.usual()) {
						stop := handler.measure()
						time.Sleep(work)
						stop()
						completed[saga] = time.Until(action.deadline) > replyTime
					}
					if !completed[saga] {
						undos = append(undos, action.deadline)
					}
				}
				require.False(t, slices.Contains(completed[sagas-100:], false), "sagas still turn back")
			})
		})
	}
}

func TestRunsThatHangSideBySideDoNotMakeAHandlerSeemSlow(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var handler runTime
		stops := make([]func(), 64)
		for i := range stops {
			stops[i] = handler.measure()
		}
		time.Sleep(time.Hour)
		for _, stop := range stops {
			stop()
		}
		require.Less(t, handler.usual(), 100*time.Millisecond)
	})
}
