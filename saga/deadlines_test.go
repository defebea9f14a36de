package saga_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// wake publishes a wake for the saga "1". Without a due it is as the first release sent it.
func (s *shop) wake(due string) {
	msg := message.NewMessage(outbox.NewID(), nil)
	msg.Metadata = message.Metadata{"saga_name": "trip", "saga_id": "1", "saga_kind": "wake"}
	if due != "" {
		msg.Metadata["saga_due"] = due
	}
	require.NoError(s, s.broker.Publish("replies", msg))
}

func TestAWakeTimesOutOnlyTheDeadlineThatItWasSentFor(t *testing.T) {
	t.Parallel()
	for name, due := range map[string]string{"an earlier one": time.Now().Add(-90 * time.Minute).Format(time.RFC3339), "none": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip, next := s.trip("a"), s.tap()
			s.orchestrate(trip)
			s.start(trip, "1")
			next("a")

			// The deadline passed an hour ago, and the watcher has yet to notice.
			s.home.Exec(t, `UPDATE {schema}.sagas SET started_at = started_at - interval '2 hours'`)
			s.wake(due)
			next("una")
			require.Equal(t, 1, s.await("1", saga.Compensating).Ignored, "the timeout must come from a later wake")
		})
	}
}

func TestAStepsTimeoutStartsAfterTheLocalStepBeforeIt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("local", "a"), s.tap()
	ended := make(chan time.Time, 1)
	trip.Steps[0].Do = saga.Local(func(ctx context.Context, tx pgx.Tx, _ *string) error {
		var now time.Time
		err := tx.QueryRow(ctx, `SELECT clock_timestamp() FROM pg_sleep(0.5)`).Scan(&now)
		ended <- now
		return err
	})
	s.orchestrate(trip)
	s.start(trip, "1")
	next("a")
	require.Greater(t, s.await("1", saga.Running).Deadline.Sub(<-ended), time.Hour-400*time.Millisecond)
}

// forward hands a command to the participant with its deadline two hours earlier, as if it had
// been delayed or the participant's clock were ahead.
func (s *shop) forward(command *message.Message) {
	msg := command.Copy()
	if text := msg.Metadata["saga_deadline"]; text != "" {
		deadline, err := time.Parse(time.RFC3339, text)
		require.NoError(s, err)
		msg.Metadata["saga_deadline"] = deadline.Add(-2 * time.Hour).Format(time.RFC3339)
	}
	require.NoError(s, s.broker.Publish("forwarded", msg))
}

// serveForwarded runs a participant that gets only what the test forwards.
func (s *shop) serveForwarded() {
	record := func(what string) func(context.Context, pgx.Tx, string) error {
		return func(ctx context.Context, tx pgx.Tx, _ string) error { return note(ctx, tx, s.away, what) }
	}
	s.participate(saga.ParticipantConfig{},
		saga.Handle(saga.Command[string, saga.None]{Name: "a", Topic: "forwarded"}, record("a")),
		saga.HandleUndo(saga.Command[string, saga.None]{Name: "una", Topic: "forwarded"},
			func(ctx context.Context, tx pgx.Tx, req string, _ saga.PastAction) error {
				return record("una")(ctx, tx, req)
			}))
}

func TestAnActionPastItsDeadlineIsNotRunAndStillGetsItsUndo(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	s.orchestrate(trip)
	s.serveForwarded()
	s.start(trip, "1")
	action := next("a")
	s.expire()
	undo := next("una")

	s.forward(action)
	s.until("1", func(info saga.Info) bool { return info.Ignored > 0 })
	s.forward(undo)
	s.await("1", saga.Compensated)
	require.Equal(t, "una", s.effects(s.away, "1"))
}

func TestAParticipantWhoseClockIsAheadStillRunsActions(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	s.orchestrate(trip)
	s.serveForwarded()
	s.start(trip, "1")
	s.forward(next("a"))
	s.forward(next("a"))
	info := s.await("1", saga.Completed)
	require.Equal(t, "a", s.effects(s.away, "1"))
	require.Contains(t, info.History[2].Detail, "clock is ahead")
}
