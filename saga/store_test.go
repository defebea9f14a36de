package saga_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/saga"
)

func TestAStoreNeedsNoDefinitions(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	trip, next := s.trip("a"), s.tap()
	s.orchestrate(trip)
	for i := range 5 {
		s.start(trip, fmt.Sprint("a/", i))
		if a := next("a"); i < 2 {
			s.answer(a, "ok", `"a"`)
			s.await(fmt.Sprint("a/", i), saga.Completed)
		}
	}
	ctx := t.Context()
	store, err := saga.NewStore(s.home.Pool, s.home.Schema)
	require.NoError(t, err)

	var ids []string
	for page := (saga.Page{Limit: 2}); ; {
		infos, err := store.List(ctx, saga.Filter{}, page)
		require.NoError(t, err)
		if len(infos) == 0 {
			break
		}
		for _, info := range infos {
			ids, page.After = append(ids, info.ID), info.Cursor()
		}
	}
	require.Equal(t, []string{"a/4", "a/3", "a/2", "a/1", "a/0"}, ids)

	counts, err := store.Count(ctx, saga.Filter{Status: " Running "}, 0)
	require.NoError(t, err)
	require.Equal(t, map[saga.Status]int64{saga.Running: 3}, counts)
	counts, err = store.Count(ctx, saga.Filter{Name: "trip"}, 1)
	require.NoError(t, err)
	require.Equal(t, map[saga.Status]int64{"running": 1, "completed": 1, "compensating": 0, "compensated": 0, "stuck": 0, "waiting": 0}, counts)
	_, err = store.List(ctx, saga.Filter{Status: "done"}, saga.Page{})
	require.ErrorContains(t, err, "not a status")
	_, err = store.Get(ctx, "trip", "\x00")
	require.ErrorIs(t, err, saga.ErrNotFound)

	require.ErrorIs(t, store.Abort(ctx, "trip", "a/0", ""), saga.ErrTooLate)
	require.ErrorIs(t, store.Abort(ctx, "trip", "a/9", ""), saga.ErrNotFound)
	require.NoError(t, store.Abort(ctx, " trip", "a/2\r\n", "changed my mind"))
	next("una")
	info := s.await("a/2", saga.Compensating)
	require.Equal(t, "changed my mind", info.Reason)
	require.False(t, info.CanAbort)
	require.True(t, info.Deadline.After(info.StartedAt))
}

// It is not parallel, since other tests' new schemas would have the plans made again.
func TestPlansMadeOnEmptyTablesDoNotScanThemOnceFull(t *testing.T) {
	s := newShop(t, func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	s.home.Exec(t, `ALTER TABLE {schema}.sagas SET (autovacuum_enabled = off)`)
	s.home.Exec(t, `VACUUM ANALYZE {schema}.sagas`)
	trip := s.trip("a")
	s.orchestrate(trip)
	s.participate(saga.ParticipantConfig{}, s.bookings(nil)...)
	work := func(prefix string) (rowsRead int64) {
		for i := range 7 { // PostgreSQL settles on a plan after five
			id := fmt.Sprint(prefix, i)
			s.start(trip, id)
			s.await(id, saga.Completed)
			for _, filter := range []saga.Filter{{}, {ID: id}, {Status: saga.Running}} {
				_, err := s.orders.List(t.Context(), filter, saga.Page{Limit: 1})
				require.NoError(t, err)
			}
			require.NoError(t, s.orders.Prune(t.Context()))
		}
		s.home.Exec(t, `SELECT pg_stat_force_next_flush()`)
		return s.home.Int(t, `SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_all_indexes i WHERE i.relid = t.relid)::bigint
			FROM pg_stat_all_tables t WHERE relid = '{schema}.sagas'::regclass`)
	}
	before := work("early")
	const waiting = 20_000
	s.home.Exec(t, `INSERT INTO {schema}.sagas SELECT now(), clock_timestamp(), now() + interval '1 day', now() + interval '1 day',
		1, n, 'trip', 'running', 'replies', '{}', '{}' FROM generate_series(1, $1::int) n`, waiting)
	require.Less(t, work("late")-before, int64(waiting))
}
