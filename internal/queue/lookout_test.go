package queue

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestFeedsShareALookButNeverAnOldOne(t *testing.T) {
	t.Parallel()
	db, ctx := testenv.DB(t), t.Context()
	ledger, err := claims.New(pg.Pgx(db.Pool), db.Schema, "shop", 0, testenv.Logger(t))
	require.NoError(t, err)
	lookout := NewLookout(ledger)
	require.True(t, lookout.seesNothing(ctx, time.Hour))
	db.Exec(t, `INSERT INTO {schema}.inbox_lanes (lane, consumer, handler, topic, due_at) VALUES ('l', 'shop', '', 'orders', now())`)
	require.True(t, lookout.seesNothing(ctx, time.Hour), "the look was not shared")

	blocker, err := db.Pool.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = blocker.Rollback(ctx) }()
	_, err = blocker.Exec(ctx, db.SQL(`LOCK {schema}.inbox_lanes`))
	require.NoError(t, err)
	slow := make(chan bool, 1)
	go func() { slow <- lookout.seesNothing(ctx, 0) }()
	require.Eventually(t, func() bool {
		return db.Int(t, `SELECT count(*) FROM pg_locks WHERE relation = '{schema}.inbox_lanes'::regclass AND NOT granted`) == 1
	}, 30*time.Second, time.Millisecond)

	brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	assert.False(t, lookout.seesNothing(brief, time.Hour), "a look under way vouched for the one before it")
	require.NoError(t, blocker.Rollback(ctx))
	assert.False(t, <-slow)
}
