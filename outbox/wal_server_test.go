package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

// privateRig is for tests that depend on all that a server does.
func privateRig(t *testing.T, settings map[string]string) *rig {
	db, _ := testenv.PrivateDB(t, devstack.PostgresConfig{Settings: settings})
	return rigOn(t, db).in(outbox.ModeWAL)
}

// otherDatabase makes a second database on a private server.
func (r *rig) otherDatabase() *pgx.Conn {
	r.Exec(r.t, `CREATE DATABASE other`)
	cfg := r.Pool.Config().ConnConfig
	cfg.Database = "other"
	conn, err := pgx.ConnectConfig(r.t.Context(), cfg)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

const noise = `CREATE TABLE IF NOT EXISTS noise (n int); INSERT INTO noise SELECT generate_series(1, 50000)`

func TestTheSlotAdvancesWhileOnlyOthersWrite(t *testing.T) {
	t.Parallel()
	r := privateRig(t, nil)
	other := r.otherDatabase()
	r.relay(r.broker, outbox.RelayConfig{WAL: outbox.WALConfig{MaxLag: 2 * time.Second}})
	r.Exec(t, noise)
	_, err := other.Exec(t.Context(), noise)
	require.NoError(t, err)
	written := r.lsn()
	r.until(`(SELECT confirmed_flush_lsn >= ` + written + ` ` + r.slot(1) + `)`)
	// A slot lets go of WAL at a record of running transactions, which a checkpoint writes.
	require.Eventually(t, func() bool {
		r.Exec(t, `CHECKPOINT`)
		return r.Int(t, `SELECT count(*) `+r.slot(1)+` AND restart_lsn >= `+written) == 1
	}, patience, 100*time.Millisecond)
}

func TestALongTransactionHoldsBackNoEventsAndOnlySoMuchWAL(t *testing.T) {
	t.Parallel()
	r := privateRig(t, nil)
	long := r.otherDatabase()
	hold := func(statement string) {
		_, err := long.Exec(t.Context(), statement)
		require.NoError(t, err)
	}
	const begin = `BEGIN; CREATE TABLE held (n int)`
	r.busy.Store(true)
	hold(begin)
	stop := r.relay(r.broker, outbox.RelayConfig{WAL: outbox.WALConfig{MaxLag: 2 * time.Second, MaxRetainedBytes: 1 << 20}})
	r.until(`EXISTS (SELECT FROM pg_replication_slots)`)
	r.commit(event("k", "a"))
	r.await(1)
	r.Exec(t, noise)
	require.Contains(t, r.logged(notStreaming, 1)["error"], "over the limit")

	hold(`ROLLBACK`)
	r.logged(streaming, 1)
	hold(begin)
	r.Exec(t, noise)
	require.Contains(t, r.logged(stopped, 1)["reason"], "over the limit")
	r.commit(event("k", "b"))
	r.await(2)

	r.until(`EXISTS (SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn IS NULL)`)
	stop()
	r.until(`NOT EXISTS (SELECT FROM pg_replication_slots)`)
}

// Only the transactions that ask for it wait for this standby, which never comes.
var absentStandby = map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}

// commitAndWait leaves a commit in the WAL that is invisible until released.
func (r *rig) commitAndWait(e outbox.Event) (release func()) {
	tx := r.begin(e)
	_, err := tx.Exec(r.t.Context(), `SET LOCAL synchronous_commit = on`)
	require.NoError(r.t, err)
	done := make(chan error, 1)
	go func() { done <- tx.Commit(r.t.Context()) }()
	const waiting = `FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	r.until(`EXISTS (SELECT ` + waiting + `)`)
	return func() {
		r.Exec(r.t, `SELECT pg_cancel_backend(pid) `+waiting)
		require.NoError(r.t, <-done)
	}
}

func TestACommitThatWaitsForAStandbyIsNotSentAndHoldsNothingBack(t *testing.T) {
	t.Parallel()
	r := privateRig(t, absentStandby)
	r.start()
	release := r.commitAndWait(event("k", "waiting"))
	r.commit(event("k", "local"))
	require.Equal(t, []string{"local"}, r.await(1))
	release()
	require.Equal(t, []string{"local", "waiting"}, r.await(2))
}

func TestACommitThatWaitsForAStandbyAsTheSlotIsMadeIsNotMissed(t *testing.T) {
	t.Parallel()
	r := privateRig(t, absentStandby)
	// Making a slot waits for two generations of transactions, and not for a third.
	slotWaitsFor := func(tx pgx.Tx) {
		var xid string
		require.NoError(t, tx.QueryRow(t.Context(), `SELECT pg_current_xact_id()::xid::text`).Scan(&xid))
		r.until(`EXISTS (SELECT FROM pg_locks WHERE NOT granted AND transactionid = '` + xid + `')`)
	}
	first := r.begin(event("", "first"))
	r.start()
	slotWaitsFor(first)
	second := r.begin(event("", "second"))
	require.NoError(t, first.Commit(t.Context()))
	slotWaitsFor(second)
	release := r.commitAndWait(event("k", "third"))
	require.NoError(t, second.Commit(t.Context()))
	r.until(`EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')`)
	r.await(2)
	r.settle()

	release()
	r.logged(streaming, 1)
	r.commit(event("k", "next"))
	r.await(8)
	require.Equal(t, []string{"third", "next"}, r.ofKey("k"))
}
