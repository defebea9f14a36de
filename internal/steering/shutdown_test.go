package steering_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
)

func TestPruningEndsWithTheRouter(t *testing.T) {
	r := newRig(t)
	r.Exec(t, `INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, expires_at) VALUES ('reports', 'totals', 'old', now(), now())`)
	blocker, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer func() { _ = blocker.Rollback(t.Context()) }()
	var pid int
	require.NoError(t, blocker.QueryRow(t.Context(), r.SQL(`SELECT pg_backend_pid() FROM {schema}.processed_events FOR UPDATE`)).Scan(&pid))

	pool, broker := testenv.Connect(t, r.URL), gochannel.NewGoChannel(gochannel.Config{}, nil)
	stop := r.start(setup{sub: broker, pool: pool})
	require.NoError(t, broker.Publish(r.topic, r.events(1, time.Now())...))
	r.requireEffects(0)
	r.eventually(func(c *assert.CollectT) {
		assert.NotZero(c, r.Int(t, `SELECT count(*) FROM pg_locks WHERE NOT granted AND $1 = ANY(pg_blocking_pids(pid))`, pid))
	})

	stop()
	// A pool cannot close while pruning has a connection. The statement's own time limit is longer than this.
	require.Eventually(t, func() bool { return pool.Stat().AcquiredConns() == 0 }, 5*time.Second, time.Millisecond)
}
