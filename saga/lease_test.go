package saga_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

// supplier is an outside service whose calls all last until it is told to answer.
type supplier struct {
	calls  atomic.Int32
	answer func()
	open   chan struct{}
}

func newSupplier() *supplier {
	open := make(chan struct{})
	return &supplier{open: open, answer: sync.OnceFunc(func() { close(open) })}
}

func (s *supplier) call(ctx context.Context) error {
	s.calls.Add(1)
	select {
	case <-s.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// callingOut handles "a", which calls outside and then notes its effect, and its undo.
func (s *shop) callingOut(call func(context.Context) error) []saga.Handler {
	return []saga.Handler{s.bookings(nil)[1], saga.HandleCall(command("a"), func(ctx context.Context, tx pgx.Tx, _ string) (string, error) {
		if err := call(ctx); err != nil {
			return "", err
		}
		return "a", note(ctx, tx, s.away, "a")
	})}
}

func (s *shop) participateWithLeases(term time.Duration, handlers ...saga.Handler) {
	p, err := saga.NewParticipant(s.away.Pool, saga.ParticipantConfig{
		Consumer: "warehouse", Schema: s.away.Schema, Inbox: quickly, Logger: testenv.Logger(s),
	}, handlers...)
	require.NoError(s, err)
	p.SetLeaseTerm(term)
	s.serve(p.Register)
}

func TestCommandsThatCallOutsideHoldNoConnection(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(cfg *pgxpool.Config) { cfg.MaxConns = 4 })
	trip, outside := s.trip("a"), newSupplier()
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.callingOut(outside.call)...)
	const trips = 20
	for i := range trips {
		s.start(trip, fmt.Sprint(i))
	}
	s.eventually("all are calling at once", func() bool { return outside.calls.Load() == trips })
	outside.answer()
	for i := range trips {
		s.await(fmt.Sprint(i), saga.Completed)
	}
}

func TestAnUndoWaitsForAnActionThatIsCallingOutside(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, outside := s.trip("a"), newSupplier()
	s.orchestrate(trip)
	s.participateWithLeases(2*time.Second, s.callingOut(outside.call)...)
	s.start(trip, "1")
	s.eventually("the action is calling", func() bool { return outside.calls.Load() == 1 })
	require.NoError(t, s.orders.Abort(t.Context(), "trip", "1", ""))
	s.await("1", saga.Compensating)

	// The call outlasts the lease's first term.
	const heldUntil = `SELECT (extract(epoch FROM held_until) * 1000)::bigint FROM {schema}.saga_steps`
	first := s.away.Int(t, heldUntil)
	s.eventually("the lease is renewed", func() bool { return s.away.Int(t, heldUntil) > first+2000 })
	_, err := s.away.Pool.Exec(t.Context(), s.away.SQL(`UPDATE {schema}.saga_steps SET visits = visits + 1`))
	require.ErrorContains(t, err, "step_is_running_in_a_newer_instance", "that is how the released version locks a step")

	outside.answer()
	s.await("1", saga.Compensated)
	require.Equal(t, "a, una", s.effects(s.away, "1"))
}

func TestAnUndoInABatchWaitsForALeaseUntilItLapses(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	s.orchestrate(trip)
	s.start(trip, "1")
	s.away.Exec(t, `INSERT INTO {schema}.saga_steps (key, expires_at, visits, state, holder, held_until)
		VALUES ($1::text::uuid, now(), 0, 'open', 1, 'infinity')`, next("a").Metadata["saga_key"])
	require.NoError(t, s.orders.Abort(t.Context(), "trip", "1", ""))
	next("una")
	s.participate(saga.ParticipantConfig{Batch: &middleware.BatchConfig{}}, s.bookings(func(_ context.Context, command string, _ saga.PastAction) error {
		return map[string]error{"a": saga.Reject("full")}[command]
	})...)
	s.until("1", func(info saga.Info) bool { return info.Problem == "saga: another command of the step is running" })
	s.away.Exec(t, `UPDATE {schema}.saga_steps SET held_until = now()`)
	s.await("1", saga.Compensated)
	require.Equal(t, "una of nothing", s.effects(s.away, "1"))
}

func TestAnActionThatOutlivesItsLeaseCannotCommit(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, outside := s.trip("a"), newSupplier()
	s.orchestrate(trip)
	s.participateWithLeases(time.Hour, s.callingOut(outside.call)...)
	s.start(trip, "1")
	s.eventually("the action is calling", func() bool { return outside.calls.Load() == 1 })
	s.away.Exec(t, `UPDATE {schema}.saga_steps SET held_until = now()`) // as if its process were paused
	require.NoError(t, s.orders.Abort(t.Context(), "trip", "1", ""))
	s.await("1", saga.Compensated)
	outside.answer()
	s.until("1", func(info saga.Info) bool { return info.Ignored > 0 })
	require.Equal(t, "una of nothing", s.effects(s.away, "1"))
	require.EqualValues(t, 1, outside.calls.Load())
}

func TestAHandlerIsStoppedWhenItsLeaseIsLost(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, outside := s.trip("a"), newSupplier()
	s.orchestrate(trip)
	s.participateWithLeases(time.Second, s.callingOut(outside.call)...)
	s.start(trip, "1")
	s.eventually("the action is calling", func() bool { return outside.calls.Load() > 0 })
	s.away.Exec(t, `UPDATE {schema}.saga_steps SET holder = 1, held_until = now()`)
	s.eventually("it is run again", func() bool { return outside.calls.Load() > 1 })
	outside.answer()
	s.await("1", saga.Completed)
	require.Equal(t, "a", s.effects(s.away, "1"))
}

func TestASerializableHandlerThatOutlastsARenewalStillCommits(t *testing.T) {
	t.Parallel()
	s := newShop(t, func(cfg *pgxpool.Config) {
		cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
	})
	trip := s.trip("a")
	s.orchestrate(trip)
	s.participateWithLeases(300*time.Millisecond, saga.HandleCall(command("a"), func(ctx context.Context, tx pgx.Tx, _ string) (string, error) {
		_, err := tx.Exec(ctx, `SELECT pg_sleep(0.25)`)
		return "a", err
	}))
	s.start(trip, "1")
	s.await("1", saga.Completed)
}

func TestAFailingHandlersErrorReachesTheSagaWhileItIsRetried(t *testing.T) {
	t.Parallel()
	for name, batch := range map[string]*middleware.BatchConfig{"alone": nil, "in batches": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t)
			s.away.Exec(t, `CREATE TABLE {schema}.seats (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
			trip := s.trip("a")
			s.orchestrate(trip)
			var mended atomic.Bool
			s.participate(saga.ParticipantConfig{Batch: batch}, saga.HandleCall(command("a"), func(ctx context.Context, tx pgx.Tx, id string) (_ string, err error) {
				switch {
				case mended.Load():
				case id == "panic":
					panic("oh no")
				case id == "commit":
					_, err = tx.Exec(ctx, s.away.SQL(`INSERT INTO {schema}.seats VALUES (1), (1)`))
				default:
					err = inbox.Snooze(10*time.Millisecond, errors.New("the supplier says 503"))
				}
				return "a", err
			}))
			problems := map[string]string{"error": "the supplier says 503", "panic": "panic: oh no", "commit": "seats_n_key"}
			for id, problem := range problems {
				s.start(trip, id)
				info := s.until(id, func(info saga.Info) bool { return info.Problem != "" })
				require.Contains(t, info.Problem, problem)
				require.NotContains(t, info.Problem, "goroutine")
				require.Equal(t, saga.Running, info.Status)
			}
			mended.Store(true)
			info := s.await("error", saga.Completed)
			require.Equal(t, []saga.EntryKind{saga.Sent, saga.Failed, saga.Done}, kinds(info, "a"))
			require.Zero(t, info.Ignored)
		})
	}
}
