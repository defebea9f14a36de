package outbox_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
)

// writes holds a write for each statement that draws a seq, since each must be guarded.
var writes = map[string]func(r *rig, tx pgx.Tx) error{
	"one event, not on a pool": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), struct{ pgx.Tx }{tx}, event("k", ""))
	},
	"one event": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), tx, event("k", ""))
	},
	"enqueue, with a long key": func(r *rig, tx pgx.Tx) error {
		_, err := tx.Exec(r.t.Context(), r.SQL(`SELECT {schema}.enqueue('orders', '', repeat('k', 2000))`))
		return err
	},
	"two events": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), tx, event("k", ""), event("k", ""))
	},
	"beside a delayed event": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), tx, event("k", ""), outbox.Event{Topic: "orders", Delay: time.Hour})
	},
	"enqueue": func(r *rig, tx pgx.Tx) error {
		_, err := tx.Exec(r.t.Context(), r.SQL(`SELECT {schema}.enqueue('orders', '')`))
		return err
	},
}

func TestATransactionWithAnEventCommitsDurably(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for name, write := range writes {
		for before, after := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
			tx := r.begin()
			_, err := tx.Exec(t.Context(), "SET LOCAL synchronous_commit = "+before)
			require.NoError(t, err)
			require.NoError(t, write(r, tx))
			var setting string
			require.NoError(t, tx.QueryRow(t.Context(), "SHOW synchronous_commit").Scan(&setting))
			require.Equal(t, after, setting, name)
			require.NoError(t, tx.Commit(t.Context()))
		}
	}
	require.Zero(t, r.Int(t, `SELECT max(seq) - count(*) FROM {schema}.outbox`), "no seq is drawn and left unused")
}

func TestASequenceBehindTheCursorRefusesEventsAndSaysWhatToRun(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.relay(r.broker, outbox.RelayConfig{Retention: time.Second})
	events, _ := numbered("k", "e", 10)
	r.commit(events...)
	r.until(`NOT EXISTS (SELECT FROM {schema}.outbox)`)

	var remedy string
	for name, write := range writes {
		r.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq RESTART`)
		tx := r.begin()
		err := write(r, tx)
		require.ErrorContains(t, err, "but the log has passed 10, so this event would never be sent", name)
		require.NoError(t, tx.Rollback(t.Context()))
		_, remedy, _ = strings.Cut(strings.TrimSuffix(err.Error(), " (SQLSTATE 55000)"), "run: ")
	}
	r.Exec(t, remedy)
	r.commit(event("k", "after"))
	require.Equal(t, "after", r.await(11)[10])
}

func TestNoWriteTakesTheSeqThatTheCursorIsAt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `UPDATE {schema}.outbox_cursor SET high = 10`)
	for name, write := range writes {
		r.Exec(t, `DELETE FROM {schema}.outbox; SELECT setval('{schema}.outbox_seq', 9)`)
		// It may be refused, or draw again.
		_ = pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error { return write(r, tx) })
		require.Zero(t, r.Int(t, `SELECT count(*) FROM {schema}.outbox WHERE seq <= 10`), name)
	}
}

func TestACachedSequenceLosesAndReordersNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq CACHE 100`)
		r.start()
		var sessions [2]*pgxpool.Conn
		for i := range sessions {
			pooled, err := r.Pool.Acquire(t.Context())
			require.NoError(t, err)
			defer pooled.Release()
			sessions[i] = pooled
		}
		for _, write := range writes {
			for _, session := range slices.Repeat(sessions[:], 2) {
				before := r.Int(t, `SELECT coalesce(max(seq), 0) FROM {schema}.outbox`)
				require.NoError(t, pgx.BeginFunc(t.Context(), session, func(tx pgx.Tx) error { return write(r, tx) }))
				require.Greater(t, r.Int(t, `SELECT max(seq) FROM {schema}.outbox`), before)
			}
		}
		r.await(int(r.Int(t, `SELECT count(*) FROM {schema}.outbox`)))
		r.until(noGaps)
	})
}

func TestASequenceThatGoesBackNeverPutsAnEventAheadOfPendingOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `SELECT setval('{schema}.outbox_seq', 50)`)
	r.commit(event("k", "pending"))
	for change, want := range map[string]string{
		"RESTART":                      "SELECT setval",
		"RESTART WITH 52 INCREMENT -1": "ALTER SEQUENCE",
	} {
		r.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq INCREMENT 1; ALTER SEQUENCE {schema}.outbox_seq `+change)
		for name, write := range writes {
			require.ErrorContains(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error { return write(r, tx) }), want, name)
		}
	}
}

func TestDelayedEventsKeepTheirOrderWhenSequencesRestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	due := time.Now()
	events, ids := numbered("k", "e", 200)
	for i := range events {
		events[i].DeliverAt = due
	}
	r.commit(events[:100]...)
	r.Exec(t, `SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S' AND relnamespace = '{schema}'::regnamespace`)
	r.commit(events[100:]...)
	r.start()
	require.Equal(t, ids, r.await(200))
}
