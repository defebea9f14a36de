package admin_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/scene"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func TestSelectionLeavesParkedEventsThatCameToMatch(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "a1")
	s.Park("b", "b1")
	selected, err := s.Admin.Outbox.SelectParked(t.Context(), outbox.ParkedFilter{Error: "for a1"})
	require.NoError(t, err)
	s.Exec(t, `UPDATE {schema}.outbox_parked SET error = 'no topic for a1'`)

	changes(t, 1)(selected.Discard(t.Context()))
	changes(t, 0)(selected.Discard(t.Context()))
	changes(t, 0)(selected.Retry(t.Context()))
	require.EqualValues(t, 1, s.Int(t, `SELECT count(*) FROM {schema}.outbox_parked WHERE id = 'b1'`))
}

func TestSelectionLeavesADeadLetterThatWasRetriedAndDiedAgain(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Deliver("a", "bad", "m1")
	selected, err := s.Admin.DeadLetters.Select(t.Context(), inbox.Filter{All: true})
	require.NoError(t, err)
	changes(t, 1)(selected.Retry(t.Context()))
	s.Await(1, `SELECT count(*) FROM {schema}.inbox WHERE due_at IS NULL`)

	changes(t, 0)(selected.Retry(t.Context()))
	changes(t, 0)(selected.Discard(t.Context()))
}

func TestSelectionResumesOnlyTheSagasThatWereStuckAndOnce(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Stick("shown")
	selected, err := s.Admin.Sagas.SelectStuck(t.Context(), saga.Filter{})
	require.NoError(t, err)
	s.Stick("later")

	changes(t, 1)(selected.Resume(t.Context()))
	changes(t, 0)(selected.Resume(t.Context()))
	_, err = s.Admin.Sagas.Wait(t.Context(), "checkout", "shown")
	require.ErrorIs(t, err, saga.ErrStuck)
	changes(t, 0)(selected.Resume(t.Context()))
}

func TestResendLeavesEventsThatWereSentAfterItCounted(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	s.Park("a", "parked")
	s.Add(outbox.Event{ID: "sent", Topic: scene.Orders})
	s.Relay()
	selected, err := s.Admin.Outbox.SelectResend(t.Context(), outbox.Resend{All: true})
	require.NoError(t, err)
	require.Equal(t, 1, selected.Len())

	s.Mend()
	changes(t, 1)(s.Admin.Outbox.RetryParked(t.Context(), outbox.ParkedFilter{All: true}))
	s.Await(0, `SELECT count(*) FROM {schema}.outbox_parked`)
	s.Add(outbox.Event{ID: "later", Topic: scene.Orders})
	s.Relay()
	changes(t, 1)(selected.Resend(t.Context()))
	s.AwaitSent("sent", "parked", "later", "sent")
}

func TestResendsOfTheSameEventsAtTheSameTimeCopyThemOnce(t *testing.T) {
	t.Parallel()
	s := scene.New(t)
	const events = 5000
	fillLog(t, s, events)
	s.Exec(t, `UPDATE {schema}.outbox_cursor SET high = $1`, events)
	var resends []func(context.Context) (int, error)
	for range 3 {
		selected, err := s.Admin.Outbox.SelectResend(t.Context(), outbox.Resend{Topic: "orders"})
		require.NoError(t, err)
		resends = append(resends, selected.Resend)
	}
	var people sync.WaitGroup
	var stopped atomic.Int32
	for _, resend := range resends {
		people.Go(func() {
			_, err := resend(t.Context())
			if errors.Is(err, outbox.ErrResentMeanwhile) {
				stopped.Add(1)
			} else {
				assert.NoError(t, err)
			}
		})
	}
	people.Wait()
	require.EqualValues(t, 2, stopped.Load())
	require.EqualValues(t, 2*events, s.Int(t, `SELECT count(*) FROM {schema}.outbox`))
}
