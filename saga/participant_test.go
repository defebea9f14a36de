package saga_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func TestARejectionRollsBackItsWritesAndUndoesEarlierSteps(t *testing.T) {
	t.Parallel()
	for name, batch := range map[string]*middleware.BatchConfig{"alone": nil, "in batches": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			trip := s.trip("a", "b")
			s.orchestrate(trip)
			for i := range 20 {
				s.start(trip, fmt.Sprint("y", i))
				s.start(trip, fmt.Sprint("n", i))
			}
			s.participate(saga.ParticipantConfig{Batch: batch}, s.bookings(func(ctx context.Context, command string, _ saga.PastAction) error {
				if command == "b" && saga.ID(ctx)[0] == 'n' {
					return saga.Reject("full")
				}
				return nil
			})...)
			for i := range 20 {
				yes, no := fmt.Sprint("y", i), fmt.Sprint("n", i)
				require.JSONEq(t, `"`+yes+` a b"`, string(s.await(yes, saga.Completed).Data))
				require.Equal(t, "a, b", s.effects(s.away, yes))
				require.Equal(t, saga.Outcome{ID: no, Status: saga.Compensated, Step: "b", Cause: saga.Rejected, Reason: "full"},
					s.await(no, saga.Compensated).Outcome)
				require.Equal(t, "a, una", s.effects(s.away, no))
			}
		})
	}
}

func (s *shop) deadLetters(n int) *inbox.Store {
	s.Helper()
	letters, err := inbox.NewStore(s.away.Pool, s.away.Schema)
	require.NoError(s, err)
	s.eventually("dead letters", func() bool {
		found, err := letters.List(s.Context(), inbox.Filter{}, inbox.Page{})
		return err == nil && len(found) == n
	})
	return letters
}

func TestAnUndoOvertakesItsActionsDeadLetterAndTheActionIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a")
	var mended atomic.Bool
	var used, told, own atomic.Value
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.bookings(func(ctx context.Context, command string, action saga.PastAction) error {
		if command == "una" {
			told.Store(action.IdempotencyKey)
			own.Store(millrace.IdempotencyKey(ctx))
		} else if used.Store(millrace.IdempotencyKey(ctx)); !mended.Load() {
			return errors.New("charged, and then failed")
		}
		return nil
	})...)
	s.start(trip, "1")
	letters := s.deadLetters(1)
	s.expire()
	s.await("1", saga.Compensated)
	require.Equal(t, used.Load(), told.Load())
	require.NotEqual(t, used.Load(), own.Load())

	mended.Store(true)
	_, err := letters.Retry(t.Context(), inbox.Filter{All: true})
	require.NoError(t, err)
	s.until("1", func(info saga.Info) bool { return info.Ignored > 0 })
	require.Equal(t, "una of nothing", s.effects(s.away, "1"))
}

func TestAFailingUndoIsRetriedThenStuckThenResumed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a", "b")
	var mended atomic.Bool
	s.orchestrate(trip)
	p := s.participate(saga.ParticipantConfig{}, s.bookings(func(_ context.Context, command string, _ saga.PastAction) error {
		if command == "una" && !mended.Load() {
			return errors.New("down")
		}
		return map[string]error{"b": saga.Reject("full")}[command]
	})...)
	s.start(trip, "1")
	s.deadLetters(1)
	require.ErrorIs(t, s.orders.Resume(t.Context(), "trip", "1"), saga.ErrNotStuck)
	s.expire()
	letters := s.deadLetters(2)
	s.until("1", func(info saga.Info) bool { return info.Problem == "down" })
	s.expire()
	require.Equal(t, "no reply to una in 1h0m0s; its handler last failed with: down", s.await("1", saga.Stuck).Problem)

	// So long passes that the participant forgets the step.
	require.NoError(t, p.Prune(t.Context()))
	require.EqualValues(t, 2, s.away.Int(t, `SELECT count(*) FROM {schema}.saga_steps`))
	s.away.Exec(t, `UPDATE {schema}.saga_steps SET expires_at = expires_at - interval '15 days'`)
	require.NoError(t, p.Prune(t.Context()))
	require.Zero(t, s.away.Int(t, `SELECT count(*) FROM {schema}.saga_steps`))

	mended.Store(true)
	require.NoError(t, s.orders.Resume(t.Context(), "trip", "1"))
	s.await("1", saga.Compensated)
	_, err := letters.Retry(t.Context(), inbox.Filter{All: true})
	require.NoError(t, err)
	s.until("1", func(info saga.Info) bool { return info.Ignored >= 2 })
	require.Equal(t, "a, una", s.effects(s.away, "1"))
}

func TestACommandSentAgainGetsItsFirstResult(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a")
	trip.Steps[0].Undo = saga.Action[string]{}
	s.participate(saga.ParticipantConfig{}, s.bookings(nil)...)
	replies, err := s.broker.Subscribe(t.Context(), "replies")
	require.NoError(t, err)
	next := s.tap()
	s.define(trip)
	s.start(trip, "1")
	first := next("a")
	for _, kind := range []string{"do", "cancel", ""} {
		reply := <-replies
		reply.Ack()
		require.Equal(t, "ok", reply.Metadata["saga_outcome"])
		require.JSONEq(t, `"a"`, string(reply.Payload))
		again := first.Copy()
		again.UUID, again.Metadata["saga_kind"] = outbox.NewID(), kind
		require.NoError(t, s.broker.Publish("bookings", again))
	}
	require.Equal(t, "a", s.effects(s.away, "1"))

	require.NoError(t, s.broker.Publish("bookings", message.NewMessage("stray", nil)))
	found, err := s.deadLetters(2).List(t.Context(), inbox.Filter{Error: "saga_kind"}, inbox.Page{})
	require.NoError(t, err)
	require.Len(t, found, 2)
}

func TestASetupThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	handler := saga.Handle(Reserve, reserve)
	for want, handlers := range map[string][]saga.Handler{"one or more": nil, "two handlers": {handler, handler}, "is nil": {saga.Handle[Stock, pgx.Tx](Reserve, nil)}} {
		_, err := saga.NewParticipant(s.away.Pool, saga.ParticipantConfig{Consumer: "c"}, handlers...)
		require.ErrorContains(t, err, want)
	}
	for want, cfg := range map[string]saga.OrchestratorConfig{
		"set Consumer":  {ReplyTopic: "r"},
		"ReplyTopic is": {Consumer: "c"},
		"of their own":  {Consumer: "c", ReplyTopic: "inventory"},
		"Retention is 2.592s, but must be at least 1m0s": {Consumer: "c", ReplyTopic: "r", Retention: 30 * 24 * 3600 * 1000},
		"given twice": {Consumer: "c", ReplyTopic: "r"},
	} {
		_, err := saga.NewOrchestrator(s.home.Pool, cfg, Checkout, Checkout)
		require.ErrorContains(t, err, want)
	}
}

// A consumer that is renamed and reads its topic from the start has no claims.
func TestARejectedCommandStaysRejectedWithoutItsClaim(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	var runs atomic.Int32
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.bookings(func(context.Context, string, saga.PastAction) error {
		return map[int32]error{1: saga.Reject("no funds yet")}[runs.Add(1)]
	})...)
	s.start(trip, "1")
	command := next("a")
	s.await("1", saga.Compensated)

	s.away.Exec(t, `DELETE FROM {schema}.processed_events`)
	require.NoError(t, s.broker.Publish("bookings", command.Copy()))
	info := s.until("1", func(info saga.Info) bool { return info.Ignored > 0 })
	require.Empty(t, s.effects(s.away, "1"))
	require.Equal(t, "a reply ignored: it came late or twice, and said that the step was rejected", info.History[len(info.History)-1].String())
}

func TestARejectedCommandPastThePivotRunsWhenItIsSentAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a", "b")
	trip.Steps[0].Pivot, trip.Steps[1].Undo = true, saga.Action[string]{}
	var runs atomic.Int32
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.bookings(func(context.Context, string, saga.PastAction) error {
		return map[int32]error{2: saga.Reject("no van")}[runs.Add(1)]
	})...)
	s.start(trip, "1")
	s.until("1", func(info saga.Info) bool { return info.Problem == "no van" })
	s.expire()
	s.await("1", saga.Completed)
	require.Equal(t, "a, b", s.effects(s.away, "1"))
}
