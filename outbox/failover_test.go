package outbox_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/outbox"
)

func TestAnEventThatTheStandbyLacksIsNotSent(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		db, _ := testenv.PrivateDB(t)
		r := rigOn(t, db).in(mode)
		r.start()
		r.commit(event("k", "before"))
		r.await(1)
		r.until(nothingPending)
		db.SetStandby(t, "absent")
		defer db.SetStandby(t, "")

		tx := r.begin(event("k", "unreplicated"))
		writer := testenv.PID(t, tx)
		committed := make(chan error, 1)
		go func() { committed <- tx.Commit(t.Context()) }()
		r.until(fmt.Sprintf(`EXISTS (SELECT FROM pg_stat_activity WHERE pid = %d AND wait_event = 'SyncRep')`, writer))
		r.Exec(t, `SELECT pg_cancel_backend($1)`, writer)
		require.NoError(t, <-committed)

		const confirming = `FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%standby_wait%'`
		r.until(`EXISTS (SELECT pg_backend_pid() ` + confirming + `)`)
		r.Exec(t, `SELECT pg_cancel_backend(pid) `+confirming)
		require.Contains(t, r.logged("relay is interrupted and will try again", 1)["error"], "standby has not confirmed")
		require.Nil(t, r.message("unreplicated"))

		db.SetStandby(t, "")
		require.Equal(t, []string{"before", "unreplicated"}, r.await(2))
	})
}

func TestTheRelayResumesOnceNewConnectionsCanWrite(t *testing.T) {
	t.Parallel()
	r := rigOn(t, testenv.DB(t).Direct(t))
	r.commit(event("k", "a"))
	cfg := r.Pool.Config()
	cfg.MaxConns = 3
	r.usePool(cfg)
	var conns []*pgxpool.Conn
	for range cfg.MaxConns {
		conn, err := r.Pool.Acquire(t.Context())
		require.NoError(t, err)
		_, err = conn.Exec(t.Context(), "SET default_transaction_read_only = on")
		require.NoError(t, err)
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		conn.Release()
	}
	r.start()
	r.await(1)
	r.until(nothingPending)
}
