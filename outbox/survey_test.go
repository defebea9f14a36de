package outbox_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// slowLocks is a tracer that holds up any batch that reads pg_locks.
type slowLocks struct {
	statements
	reached func()
}

func (s *slowLocks) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		if strings.Contains(query.SQL, "pg_locks") {
			s.reached()
			<-ctx.Done()
		}
	}
	return ctx
}

func TestNoEventWaitsForTheSearchOfTheServersLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	searching := make(chan struct{})
	cfg := r.Pool.Config()
	cfg.ConnConfig.Tracer = &slowLocks{reached: sync.OnceFunc(func() { close(searching) })}
	r.usePool(cfg)
	r.start()
	open := r.begin(event("late", "in the gap"))
	r.commit(event("k", "opens the gap"))
	<-searching
	r.commit(event("k", "during the search"))
	r.await(2)
	require.NoError(t, open.Commit(t.Context()))
	r.await(3)
	require.Empty(t, r.log.all("relay is interrupted and will try again"))
}
