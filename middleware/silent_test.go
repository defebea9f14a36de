package middleware_test

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/outbox"
)

// muteConn can be made to drop what is written to it, as a network does after a failover.
type muteConn struct {
	net.Conn
	mute atomic.Bool
}

func (c *muteConn) Write(p []byte) (int, error) {
	if c.mute.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestAHandlerResumesWhenItsConnectionGoesSilent(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.DB(t).Direct(t), onPgxWith(func(cfg *pgx.ConnConfig) {
		dial := cfg.DialFunc
		cfg.TLSConfig, cfg.Fallbacks = nil, nil
		cfg.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return &muteConn{Conn: conn}, err
		}
	}))
	var first sync.Once
	r.handle(func(ctx context.Context, tx outbox.Tx, m *message.Message) error {
		first.Do(func() { tx.(pgx.Tx).Conn().PgConn().Conn().(*muteConn).mute.Store(true) })
		return r.effect(ctx, tx, m)
	}, func(cfg *middleware.Config) { cfg.Inbox.MaxAttempts = 1 })
	r.deliver(msg("k", "a"))
	require.Equal(t, []string{"a"}, r.effects())
}
