package saga_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

var word = saga.Signal[string]{Name: "word"}

// awaitWord adds the signal's value to the data, and rejects a "no".
var awaitWord = saga.Step[string]{Name: "wait", Timeout: time.Hour, Do: saga.Await(word, func(data *string, value string) error {
	*data += " " + value
	return map[string]error{"no": saga.Reject("declined")}[value]
})}

func (s *shop) send(id, value string) error {
	return pgx.BeginFunc(s.Context(), s.home.Pool, func(tx pgx.Tx) error {
		return word.Send(s.Context(), s.orders, tx, "trip", id, value)
	})
}

func (s *shop) sendInSQL(id, signal, value string) (result string) {
	require.NoError(s, s.home.Pool.QueryRow(s.Context(), s.home.SQL(`SELECT {schema}.signal('trip', $1, $2, $3::text::json)`), id, signal, value).Scan(&result))
	return result
}

func (s *shop) at(id, step string) {
	s.Helper()
	s.until(id, func(info saga.Info) bool { return info.Current == step && !info.Deadline.IsZero() })
}

func kinds(info saga.Info, step string) (all []saga.EntryKind) {
	for _, e := range info.History {
		if e.Step == step {
			all = append(all, e.Kind)
		}
	}
	return all
}

func TestTheTravelBookingRunsWithApprovalsFromGoAndFromAnotherService(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.orchestrate(Trip)
	// Neither booking ends until the other has begun.
	var flight, hotel sync.WaitGroup
	flight.Add(1)
	hotel.Add(1)
	flightBegun, hotelBegun := sync.OnceFunc(flight.Done), sync.OnceFunc(hotel.Done)
	undo := func(what string) func(context.Context, pgx.Tx, Stay, saga.PastAction) error {
		return func(ctx context.Context, tx pgx.Tx, _ Stay, _ saga.PastAction) error {
			return note(ctx, tx, s.away, what)
		}
	}
	s.participate(saga.ParticipantConfig{},
		saga.HandleCall(BookFlight, func(context.Context, pgx.Tx, Stay) (Ticket, error) {
			flightBegun()
			hotel.Wait()
			return Ticket{"12A"}, nil
		}),
		saga.Handle(BookHotel, func(context.Context, pgx.Tx, Stay) error {
			hotelBegun()
			flight.Wait()
			return nil
		}),
		saga.HandleCall(Charge, func(ctx context.Context, tx pgx.Tx, _ Payment) (Receipt, error) {
			return Receipt{}, note(ctx, tx, s.away, "charged")
		}),
		saga.HandleUndo(CancelFlight, undo("canceled")), saga.HandleUndo(CancelHotel, undo("canceled")), saga.HandleUndo(CancelCar, undo("no car")))
	once, err := middleware.New(s.home.Pool, middleware.Config{Consumer: "orders", Schema: s.home.Schema, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	s.serve(func(router *message.Router, sub message.Subscriber) {
		router.AddConsumerHandler("approve", "decisions", once.Subscriber(sub), approveOnDecision(once, s.orders))
	})
	decide := func(id, decision string) {
		msg := message.NewMessage(outbox.NewID(), []byte(decision))
		msg.Metadata["trip"] = id
		require.NoError(t, s.broker.Publish("decisions", msg))
	}

	decide("declined", `{"By": "finance"}`) // before its saga has started
	for _, id := range []string{"approved", "declined"} {
		require.NoError(t, pgx.BeginFunc(t.Context(), s.home.Pool, func(tx pgx.Tx) error {
			_, err := Trip.Start(t.Context(), s.orders, tx, id, Booking{City: "Oslo", Cents: 900_000, Departs: time.Now().AddDate(0, 0, 7).Add(time.Hour)})
			return err
		}))
	}
	require.Equal(t, "declined by finance", s.await("declined", saga.Compensated).Reason)
	require.Equal(t, "canceled, canceled", s.effects(s.away, "declined"))

	s.at("approved", "approve")
	for id, want := range map[string]bool{"approved": false, "declined": true} {
		require.NoError(t, pgx.BeginFunc(t.Context(), s.home.Pool, func(tx pgx.Tx) error {
			tooLate, err := approve(t.Context(), s.orders, tx, id, Approval{By: "ann", OK: true})
			require.Equal(t, want, tooLate)
			return err
		}))
	}
	s.at("approved", "cool-off")
	s.expire()
	info := s.await("approved", saga.Completed)
	require.Equal(t, []string{"book", "flight", "hotel", "car", "approve", "cool-off", "charge"}, info.Steps)
	require.Equal(t, []saga.EntryKind{saga.Skipped}, kinds(info, "car"))
	require.Equal(t, []saga.EntryKind{saga.Awaiting, saga.Signaled, saga.Done}, kinds(info, "approve"))
	require.Equal(t, "charged", s.effects(s.away, "approved"))

	decide("approved", `{"By": "bob"}`)
	letters, err := inbox.NewStore(s.home.Pool, s.home.Schema)
	require.NoError(t, err)
	s.eventually("the late decision is a dead letter", func() bool {
		found, err := letters.List(t.Context(), inbox.Filter{Error: "got past that step"}, inbox.Page{})
		return err == nil && len(found) == 1
	})
}

func TestAnEarlySignalIsKeptARepeatIsDroppedAndALateOneIsReported(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	trip.Steps = append(trip.Steps, awaitWord)
	s.orchestrate(trip)
	require.ErrorIs(t, s.send("1", "yes"), saga.ErrNotFound)
	s.start(trip, "1")

	rolledBack := errors.New("rolled back")
	require.Equal(t, rolledBack, pgx.BeginFunc(t.Context(), s.home.Pool, func(tx pgx.Tx) error {
		require.ErrorIs(t, saga.Signal[int]{Name: "other"}.Send(t.Context(), s.orders, tx, "trip", "1", 0), saga.ErrUnknownSignal)
		require.ErrorContains(t, word.Send(t.Context(), s.orders, tx, "trip", "1", strings.Repeat("x", saga.MaxSignalBytes)), "over the limit")
		require.NoError(t, word.Send(t.Context(), s.orders, tx, "trip", "1", "no"))
		require.ErrorIs(t, word.Send(t.Context(), s.orders, tx, "trip", "1", "yes"), saga.ErrMovedOn)
		return rolledBack
	}))
	require.Equal(t, "sent", s.sendInSQL(" 1\r\n", "word ", `"y\u0065s"`))
	require.NoError(t, s.send("1", "yes"))
	require.ErrorIs(t, s.send("1", "no\x00"), saga.ErrMovedOn)
	s.answer(next("a"), "ok", `"a"`)
	info := s.await("1", saga.Completed)
	require.JSONEq(t, `"1 a yes"`, string(info.Data))
	require.Equal(t, []saga.EntryKind{saga.Signaled, saga.Done}, kinds(info, "wait"))
	require.Equal(t, "repeat", s.sendInSQL("1", "word", `"yes"`))
	require.Equal(t, "moved on", s.sendInSQL("1", "word", `"no"`))

	s.start(trip, "2")
	require.NoError(t, s.orders.Abort(t.Context(), "trip", "2", ""))
	require.ErrorIs(t, s.send("2", "yes"), saga.ErrMovedOn)
}

func TestASignalThatWasTakenNeverTimesOut(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip()
	trip.Steps = append(trip.Steps, awaitWord)
	s.define(trip)
	for _, id := range []string{"yes", "no", "silent"} {
		s.start(trip, id)
	}
	require.NoError(t, errors.Join(s.send("yes", "yes"), s.send("no", "no")))
	s.expire()
	s.serve(s.orders.Register)
	s.await("yes", saga.Completed)
	require.Equal(t, saga.Rejected, s.await("no", saga.Compensated).Cause)
	require.Equal(t, saga.TimedOut, s.await("silent", saga.Compensated).Cause)
	require.ErrorIs(t, s.send("silent", "yes"), saga.ErrMovedOn)
}

func TestASignalOfTheWrongTypeCanBeSentAgain(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip()
	trip.Steps = append(trip.Steps, awaitWord)
	s.orchestrate(trip)
	s.start(trip, "1")
	require.ErrorContains(t, s.orders.Signal(t.Context(), "trip", "1", "word", []byte("yes")), "not JSON")
	require.ErrorContains(t, s.orders.Signal(t.Context(), "trip", "1", "word", nil), "not JSON", "it must not pass for the zero value")
	_, err := s.home.Pool.Exec(t.Context(), s.home.SQL(`SELECT {schema}.signal('trip', '1', 'word', NULL)`))
	require.ErrorContains(t, err, "its value is NULL")
	require.NoError(t, s.orders.Signal(t.Context(), "trip", "1", "word", []byte("7")))
	require.Contains(t, s.await("1", saga.Stuck).Problem, "decode the signal word")
	require.NoError(t, s.orders.Signal(t.Context(), " trip", "1", "word", []byte("\ufeff\"yes\"\r\n")))
	require.JSONEq(t, `"1 yes"`, string(s.await("1", saga.Completed).Data))
}

func TestASignalFromTheSagasOwnTransactionIsNoticed(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip()
	trip.Steps = []saga.Step[string]{{Name: "ask", Do: saga.Local(func(ctx context.Context, tx pgx.Tx, _ *string) error {
		return word.Send(ctx, s.orders, tx, "trip", saga.ID(ctx), "yes")
	})}, awaitWord}
	s.orchestrate(trip)
	s.start(trip, "1")
	s.await("1", saga.Completed)
}

func TestASagaWhoseStepsAreAllSkippedEndsAsItStarts(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip := s.trip("a")
	trip.Steps[0].If, trip.OnEnd = func(string) bool { return false }, nil
	s.define(trip)
	s.start(trip, "1")
	counts, err := s.orders.Count(t.Context(), saga.Filter{}, 0)
	require.NoError(t, err)
	require.EqualValues(t, 1, counts[saga.Completed])
}

// The released version holds a saga whose stored steps are not its definition's, and then
// writes it back through sagas_save with only the fields that it knows.
func TestAnOlderOrchestratorHoldsASagaOfANewKindAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	plain, trip, next := s.trip("both", "a", "b", "wait"), s.trip(), s.tap()
	skipped := plain.Steps[2]
	skipped.If = func(string) bool { return false }
	trip.Steps = []saga.Step[string]{{Name: "both", All: []saga.Step[string]{plain.Steps[1], skipped}}, awaitWord}
	s.define(trip)
	s.start(trip, "1")
	require.NoError(t, s.send("1", "no"))
	var stored []string
	require.NoError(t, s.home.Pool.QueryRow(t.Context(), s.home.SQL(`SELECT state -> 'steps' FROM {schema}.sagas`)).Scan(&stored))
	require.False(t, slices.Equal([]string{"both", "a", "b", "wait"}, stored))

	stop := s.orchestrate(plain)
	a := next("a")
	s.answer(a, "expired", "a report, as it is held")
	s.eventually("the report is held", func() bool { return s.home.Int(t, `SELECT count(state -> 'held') FROM {schema}.sagas`) == 1 })
	s.answer(a, "ok", `"a"`)
	s.eventually("the reply is held", func() bool {
		return s.home.Int(t, `SELECT json_array_length(state -> 'held') FROM {schema}.sagas`) == 2
	})
	stop()
	s.home.Exec(t, `SELECT {schema}.sagas_save(ARRAY[id], ARRAY[name], ARRAY[status], ARRAY[watcher], '{0}', ARRAY[(state::jsonb - 'routes')::text], '{""}')
		FROM {schema}.sagas`)

	s.orchestrate(trip)
	s.answer(next("una"), "ok", "")
	info := s.await("1", saga.Compensated)
	require.Equal(t, "declined", info.Reason)
	require.Equal(t, []saga.EntryKind{saga.Sent, saga.Failed, saga.Done, saga.UndoSent, saga.Undone}, kinds(info, "a"))
}
