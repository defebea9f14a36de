package middleware_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// While a name is being moved after a failover, one pool can have connections to both servers.
func TestAStandbyThatLagsLetsNoMessageOvertakeItsKey(t *testing.T) {
	t.Parallel()
	db, primary := testenv.PrivateDB(t)
	r := newRig(t, db, nil)
	standby, err := primary.StartStandby(t.Context(), primary.Address())
	require.NoError(t, err)
	t.Cleanup(standby.Close)
	_, err = testenv.Connect(t, standby.URL).Exec(t.Context(), `SELECT pg_wal_replay_pause()`)
	require.NoError(t, err)

	// While mixed is set, only the handler's own transactions reach the primary.
	var mixed atomic.Bool
	cfg := db.Pool.Config()
	cfg.AfterRelease = func(*pgx.Conn) bool { return false }
	dial := cfg.ConnConfig.DialFunc
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if mixed.Load() && message.HandlerNameFromCtx(ctx) == "" {
			address = standby.Address()
		}
		return dial(ctx, network, address)
	}
	db.Pool, err = pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(db.Pool.Close)
	r.driver = func(t *testing.T, _ testenv.Database, cfg middleware.Config) consumer { return onPgx(t, db, cfg) }

	var log logBuffer
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		if m.UUID == "a" {
			return inbox.Permanent(errBroken)
		}
		return r.effect(ctx, tx, m)
	}, log.use)
	r.deliver(msg("k", "a"))
	mixed.Store(true)
	acked := make(chan bool, 1)
	go func() { acked <- r.source.deliver(msg("k", "b")) }()
	require.Eventually(t, func() bool { return len(acked) > 0 || log.has("waiting for the database") }, patience, 5*time.Millisecond)
	mixed.Store(false)
	require.True(t, <-acked)
	require.Empty(t, r.effects(), "it overtook its key's dead letter")
	require.Equal(t, 1, r.deadLetter().Waiting)
}
