package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

func openSQL(t *testing.T, driver string, db testenv.Database) *sql.DB {
	opened, err := sql.Open(driver, db.URL)
	require.NoError(t, err)
	opened.SetMaxOpenConns(4)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened
}

func noteSQL(ctx context.Context, tx *sql.Tx, db testenv.Database, what string) error {
	_, err := tx.ExecContext(ctx, db.SQL(`INSERT INTO {schema}.effects (id, what) VALUES ($1, $2)`), saga.ID(ctx), what)
	return err
}

func TestSagasRunOnDatabaseSQL(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "postgres"} {
		for _, batch := range []*middleware.BatchConfig{nil, {}} {
			t.Run(fmt.Sprint(driver, " sharing ", batch != nil), func(t *testing.T) {
				t.Parallel()
				s := newShop(t)
				home := openSQL(t, driver, s.home)
				local := func(what string) saga.Action[string] {
					return saga.Local(func(ctx context.Context, tx *sql.Tx, _ *string) error {
						err := noteSQL(ctx, tx, s.home, what)
						if saga.ID(ctx) == "swallowed" {
							_, _ = tx.ExecContext(ctx, `SELECT 1/0`)
						}
						return err
					})
				}
				trip := s.trip("a", "b")
				trip.Steps = []saga.Step[string]{{Name: "plan", Do: local("plan"), Undo: local("unplan")}, awaitWord, trip.Steps[0], trip.Steps[1]}
				trip.OnEnd = nil
				trip.OnEndSQL = func(ctx context.Context, tx *sql.Tx, _ string, outcome saga.Outcome) error {
					return noteSQL(ctx, tx, s.home, string(outcome.Status))
				}
				var err error
				s.orders, err = saga.NewOrchestratorSQL(home, saga.OrchestratorConfig{
					Consumer: "orders", ReplyTopic: "replies", Schema: s.home.Schema, Inbox: quickly, Logger: testenv.Logger(t), ShareTransactions: batch != nil,
				}, trip)
				require.NoError(t, err)
				s.serve(s.orders.Register)

				book := func(ctx context.Context, tx *sql.Tx, what string) (string, error) {
					err := noteSQL(ctx, tx, s.away, what)
					if what == "b" && saga.ID(ctx) == "full" {
						err = saga.Reject("full")
					}
					return what, err
				}
				p, err := saga.NewParticipantSQL(openSQL(t, driver, s.away), saga.ParticipantConfig{
					Consumer: "warehouse", Schema: s.away.Schema, Inbox: quickly, Batch: batch, Logger: testenv.Logger(t),
				},
					saga.HandleCall(command("a"), func(ctx context.Context, tx *sql.Tx, _ string) (string, error) { return book(ctx, tx, "a") }),
					saga.HandleCall(command("b"), func(ctx context.Context, tx *sql.Tx, _ string) (string, error) { return book(ctx, tx, "b") }),
					saga.HandleUndo(command("una"), func(ctx context.Context, tx *sql.Tx, _ string, action saga.PastAction) error {
						return noteSQL(ctx, tx, s.away, fmt.Sprint("una ", action.Committed))
					}))
				require.NoError(t, err)
				s.serve(p.Register)

				tx, err := home.BeginTx(t.Context(), nil)
				require.NoError(t, err)
				for _, id := range []string{"fine", "full", "swallowed"} {
					_, err := trip.Start(t.Context(), s.orders, outbox.SQL(tx), id, id)
					require.NoError(t, errors.Join(err, word.Send(t.Context(), s.orders, outbox.SQL(tx), "trip", id, "é")))
				}
				require.ErrorIs(t, word.Send(t.Context(), s.orders, outbox.SQL(tx), "trip", "none", ""), saga.ErrNotFound)
				require.NoError(t, tx.Commit())

				require.JSONEq(t, `"fine é a b"`, string(s.await("fine", saga.Completed).Data))
				require.Equal(t, "plan, completed; a, b", s.effects(s.home, "fine")+"; "+s.effects(s.away, "fine"))
				s.await("full", saga.Compensated)
				require.Equal(t, "plan, unplan, compensated; a, una true", s.effects(s.home, "full")+"; "+s.effects(s.away, "full"))
				require.Contains(t, s.await("swallowed", saga.Stuck).Problem, "not returned")

				require.NoError(t, errors.Join(s.orders.Resume(t.Context(), "trip", "swallowed"), s.orders.Prune(t.Context()), p.Prune(t.Context())))
				infos, err := s.orders.List(t.Context(), saga.Filter{Version: 1}, saga.Page{After: saga.Info{Since: time.Now().Add(time.Hour)}.Cursor()})
				require.NoError(t, err)
				require.Len(t, infos, 3)
				counts, err := s.orders.Count(t.Context(), saga.Filter{}, 0)
				require.NoError(t, err)
				require.EqualValues(t, 1, counts[saga.Completed])
				_, err = s.orders.Unwatched(t.Context())
				require.NoError(t, err)
			})
		}
	}
}

func TestACommandOnDatabaseSQLHoldsNoConnectionUntilItBegins(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, outside := s.trip("a"), newSupplier()
	s.orchestrate(trip)
	book := func(ctx context.Context, begin func() (*sql.Tx, error), _ string) (string, error) {
		if err := outside.call(ctx); err != nil {
			return "", err
		}
		tx, err := begin()
		if err != nil {
			return "", err
		}
		return "a", noteSQL(ctx, tx, s.away, "a")
	}
	db, cfg := openSQL(t, "postgres", s.away), saga.ParticipantConfig{Consumer: "warehouse", Schema: s.away.Schema, Logger: testenv.Logger(t)}
	p, err := saga.NewParticipantSQL(db, cfg, saga.HandleCall(command("a"), book))
	require.NoError(t, err)
	s.serve(p.Register)
	const trips = 10
	for i := range trips {
		s.start(trip, fmt.Sprint(i))
	}
	s.eventually("all are calling at once", func() bool { return outside.calls.Load() == trips })
	outside.answer()
	for i := range trips {
		s.await(fmt.Sprint(i), saga.Completed)
		require.Equal(t, "a", s.effects(s.away, fmt.Sprint(i)))
	}
}

func TestAFunctionForTheOtherDriverIsRefused(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	db, participant := openSQL(t, "pgx", s.home), saga.ParticipantConfig{Consumer: "c"}
	orchestrator := saga.OrchestratorConfig{Consumer: "c", ReplyTopic: "r"}
	_, err := saga.NewParticipantSQL(db, participant, saga.Handle(Reserve, reserve))
	require.ErrorContains(t, err, "the handler of reserve.v1 takes a pgx.Tx, but the pool is database/sql's")
	_, err = saga.NewParticipant(s.home.Pool, participant, saga.Handle(Reserve, func(context.Context, *sql.Tx, Stock) error { return nil }))
	require.ErrorContains(t, err, "ends in SQL")
	_, err = saga.NewParticipant(s.home.Pool, participant, saga.Handle(Reserve, func(context.Context, *pgx.Conn, Stock) error { return nil }))
	require.ErrorContains(t, err, "must take a pgx.Tx")
	_, err = saga.NewOrchestratorSQL(db, orchestrator, Checkout)
	require.ErrorContains(t, err, `step "confirm" of "checkout" takes a pgx.Tx`)
	_, err = saga.NewOrchestratorSQL(db, orchestrator, s.trip("a"))
	require.ErrorContains(t, err, "OnEndSQL for NewOrchestratorSQL")
}
