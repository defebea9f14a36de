package dedup_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFromJSON(t *testing.T) {
	t.Parallel()
	for payload, want := range map[string]string{
		`{"meta": {"id": "a"}}`:                     "a",
		"\r\n{\"meta\": {\"id\": \"\\u00e9\"}}\r\n": "é",
		`{"meta": {"id": 9007199254740993}}`:        "9007199254740993",
		`{"meta": {"id": null}}`:                    "",
		`{"meta": {"id": ""}}`:                      "",
		`{"meta": {"id": true}}`:                    "",
		`{"meta": {"id": {}}}`:                      "",
		`{"meta": {"ID": "a"}}`:                     "",
		`{"meta": null}`:                            "",
		`["secret"]`:                                "",
		`secret`:                                    "",
		``:                                          "",
	} {
		id, err := dedup.FromJSON("meta", "id")(message.NewMessage("", []byte(payload)))
		require.Equal(t, want, id, payload)
		if want == "" {
			require.ErrorIs(t, err, dedup.ErrNoID, payload)
			require.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestFromHeaderAndPosition(t *testing.T) {
	t.Parallel()
	msg := message.NewMessage("", nil)
	_, err := dedup.FromPosition(msg)
	require.ErrorIs(t, err, dedup.ErrNoID)

	msg.Metadata = message.Metadata{"Event-Id": "a", millrace.MetaPosition: "orders/2/7", millrace.MetaTime: "1970-01-01T00:00:01Z"}
	id, err := dedup.FromHeader("Event-Id")(msg)
	require.NoError(t, err)
	require.Equal(t, "a", id)
	_, err = dedup.FromHeader("event-id")(msg)
	require.ErrorContains(t, err, `it has "Event-Id", and letter case matters`)
	id, err = dedup.FromPosition(msg)
	require.NoError(t, err)
	require.Equal(t, "orders/2/7@1000", id)
}

const day = 24 * time.Hour

type rig struct {
	testenv.Database
	t      *testing.T
	claims *dedup.Claims
}

func newRig(t *testing.T) rig {
	t.Parallel()
	db := testenv.DB(t)
	c, err := dedup.New(db.Pool, dedup.Config{Consumer: "inventory", Schema: db.Schema, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	return rig{db, t, c}
}

func (r rig) claim(level pgx.TxIsoLevel, id string, at time.Time) (fresh bool, err error) {
	err = pgx.BeginTxFunc(r.t.Context(), r.Pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
		fresh, err = r.claims.Claim(r.t.Context(), tx, id, at)
		return err
	})
	return fresh, err
}

func (r rig) until(query string, want int64) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.Int(r.t, query) == want }, 30*time.Second, 5*time.Millisecond, query)
}

func TestAClaimLastsPastBothTheEventAndItsHandling(t *testing.T) {
	r := newRig(t)
	for id, at := range map[string]time.Time{"old": time.Now().Add(-100 * day), "future": time.Now().Add(100 * day), "undated": {}} {
		for _, want := range []bool{true, false} {
			fresh, err := r.claim("", id, at)
			require.NoError(t, err)
			require.Equal(t, want, fresh)
		}
	}
	const days = `SELECT coalesce(round(extract(epoch FROM expires_at - now()) / 86400), -1) FROM {schema}.processed_events WHERE event_id = $1`
	require.EqualValues(t, 30, r.Int(t, days, "old"))
	require.EqualValues(t, 130, r.Int(t, days, "future"))
	require.EqualValues(t, -1, r.Int(t, days, "undated"))
}

func TestExpiredClaimsArePrunedUnaskedUnlessTheInboxNeedsThem(t *testing.T) {
	r := newRig(t)
	r.Exec(t, `INSERT INTO {schema}.processed_events (consumer, event_id, event_time, expires_at)
		SELECT 'inventory', n, now() - interval '20 days', now() - interval '1 day' FROM generate_series(1, 25000) n`)
	r.Exec(t, `INSERT INTO {schema}.inbox (attempts, vouched, reached, lane, consumer, handler, topic, event_id, uuid, headers)
		VALUES (0, true, false, '', 'inventory', '', 'orders', '7', '', '')`)
	_, err := r.claim("", "new", time.Now())
	require.NoError(t, err)
	r.until(`SELECT count(*) FROM {schema}.processed_events`, 2)

	fresh, err := r.claim("", "7", time.Now().Add(-21*day))
	require.NoError(t, err)
	require.False(t, fresh)
	_, err = r.claim("", "8", time.Now().Add(-21*day))
	require.ErrorIs(t, err, dedup.ErrTooOld)
	fresh, err = r.claim("", "never seen", time.Now().Add(-19*day))
	require.NoError(t, err)
	require.True(t, fresh)
}

func TestAClaimThatWaitedOnThePrunerIsNotTakenForNew(t *testing.T) {
	t.Parallel()
	for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
		t.Run(string(level), func(t *testing.T) {
			r := newRig(t)
			at := time.Now().Add(-20 * day)
			_, err := r.claim(level, "a", at)
			require.NoError(t, err)

			// The pruner deletes the claim, and is then held up as it moves the horizon.
			blocker, err := r.Pool.Begin(t.Context())
			require.NoError(t, err)
			defer blocker.Rollback(context.Background())
			_, err = blocker.Exec(t.Context(), r.SQL(`INSERT INTO {schema}.processed_horizons VALUES ('inventory', '', now())`))
			require.NoError(t, err)
			r.Exec(t, `UPDATE {schema}.processed_events SET expires_at = now()`)
			ledger, err := store.New(pg.Pgx(r.Pool), r.Schema, "inventory", 0, nil)
			require.NoError(t, err)
			const waiting = `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid' AND strpos(query, '{schema}') > 0`
			require.Eventually(t, func() bool {
				go func() { _ = ledger.Prune(t.Context()) }()
				return r.Int(t, waiting) == 1
			}, 30*time.Second, 20*time.Millisecond)

			result := make(chan error)
			go func() {
				_, err := r.claim(level, "a", at)
				result <- err
			}()
			r.until(waiting, 2)
			require.NoError(t, blocker.Rollback(t.Context()))
			require.ErrorIs(t, <-result, dedup.ErrTooOld)
		})
	}
}
