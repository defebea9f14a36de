package middleware_test

import (
	"bytes"
	"context"
	"database/sql"
	"net"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// lostWord is an argument at which a connection goes silent, the first time that it is sent.
const lostWord = "this is lost"

// muteConn comes to drop what is written to it, as a network does after a failover.
type muteConn struct {
	net.Conn
	mute     atomic.Bool
	happened *atomic.Bool
}

func (c *muteConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(lostWord)) && !c.happened.Swap(true) {
		c.mute.Store(true)
	}
	if c.mute.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func goSilentOnce(cfg *pgx.ConnConfig) {
	dial, happened := cfg.DialFunc, new(atomic.Bool)
	cfg.TLSConfig, cfg.Fallbacks = nil, nil
	cfg.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return &muteConn{Conn: conn, happened: happened}, err
	}
}

func onSilentSQL(t *testing.T, db testenv.Database, cfg middleware.Config) consumer {
	connCfg := db.Pool.Config().ConnConfig
	goSilentOnce(connCfg)
	std := stdlib.OpenDB(*connCfg)
	t.Cleanup(func() { _ = std.Close() })
	once, err := middleware.NewSQL(std, cfg)
	require.NoError(t, err)
	return adapt(once, func(tx *sql.Tx) outbox.Tx { return outbox.SQL(tx) })
}

func TestAHandlerResumesWhenItsConnectionGoesSilent(t *testing.T) {
	t.Parallel()
	exec := func(ctx context.Context, tx outbox.Tx) error {
		_, err := tx.Exec(ctx, "SELECT $1::text", lostWord)
		return err
	}
	batch := func(ctx context.Context, tx outbox.Tx) error {
		var b pgx.Batch
		b.Queue("SELECT $1::text", lostWord)
		return tx.(pgx.Tx).SendBatch(ctx, &b).Close()
	}
	// Each case takes over ten seconds to notice, so they wait side by side.
	rigs := map[string]*rig{}
	for name, c := range map[string]struct {
		driver    driver
		statement func(context.Context, outbox.Tx) error
	}{
		"statement":    {onPgxWith(goSilentOnce), exec},
		"batch":        {onPgxWith(goSilentOnce), batch},
		"database/sql": {onSilentSQL, exec},
	} {
		r := newRig(t, testenv.DB(t).Direct(t), c.driver)
		r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
			if err := r.effect(ctx, tx, m); err != nil {
				return err
			}
			return c.statement(ctx, tx)
		}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
		go r.source.deliver(msg("k", "a"))
		rigs[name] = r
	}
	for name, r := range rigs {
		r.until(`count(*) = 1 FROM {schema}.effects -- ` + name)
	}
}
