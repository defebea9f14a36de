package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
)

// writes holds a write for each statement that draws a seq, since each must be guarded.
var writes = map[string]func(r *rig, tx pgx.Tx) error{
	"one event, on a pool": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), tx, event("k", ""))
	},
	"one event, otherwise": func(r *rig, tx pgx.Tx) error {
		return r.events.Add(r.t.Context(), struct{ pgx.Tx }{tx}, event("k", ""))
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
	r.relay(r.broker, outbox.RelayConfig{Retention: time.Millisecond})
	events, _ := numbered("k", "e", 10)
	r.commit(events...)
	r.until(`NOT EXISTS (SELECT FROM {schema}.outbox)`)

	var remedy string
	for name, write := range writes {
		r.Exec(t, `ALTER SEQUENCE {schema}.outbox_seq RESTART`)
		tx := r.begin()
		err := write(r, tx)
		require.ErrorContains(t, err, "but the relay has passed 10, so this event would never be sent", name)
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
