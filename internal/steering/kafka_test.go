package steering_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/testenv"
)

// The tests in this file also run on Apache Kafka.

// requireCommitted waits for the group to have an offset in each partition, and for their sum.
func (r *rig) requireCommitted(sum int64) {
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Brokers(r.t)...))
	require.NoError(r.t, err)
	defer client.Close()
	r.eventually(func(c *assert.CollectT) {
		offsets, err := kadm.NewClient(client).FetchOffsets(r.t.Context(), r.topic)
		require.NoError(c, err)
		var total int64
		offsets.Each(func(o kadm.OffsetResponse) { total += o.At })
		assert.Len(c, offsets[r.topic], 4)
		assert.Equal(c, sum, total)
	})
}

func TestAPauseLastsThroughRestartsAndTheLagShows(t *testing.T) {
	r := newRig(t)
	pool := testenv.Connect(t, r.URL)
	stop := r.start(setup{})
	r.start(setup{pool: pool})
	r.publish(40)
	r.requireEffects(0)
	r.until(totals, instances(2))

	require.NoError(t, r.Pause(t.Context(), totals))
	r.await()
	r.publishAt(100, time.Now().Add(-time.Minute))
	stop()
	r.start(setup{unnamed: true})
	h := r.until(totals, func(h admin.Handler) bool { return lag(100)(h) && instances(2)(h) && h.LagSeconds >= 60 })
	require.Equal(t, admin.HandlerPaused, h.State)
	require.NotZero(t, h.LastSuccess)
	require.Equal(t, []string{"handler-paused warning"}, r.trouble())
	require.Equal(t, 40, r.count("effects"))
	require.Zero(t, r.count("inbox"), "the messages stay in Kafka")
	require.Eventually(t, func() bool { return pool.Stat().AcquiredConns() == 0 }, patience, time.Millisecond)

	r.resume()
	r.requireEffects(0)
}

func TestAReplayTakesEffectOnceMoreInOrderThoughItsInstancesChange(t *testing.T) {
	r := newRig(t)
	var failing, halting atomic.Bool
	failing.Store(true)
	s := setup{before: func(ctx context.Context, id int) error {
		if id == 3 && failing.Load() {
			return errDown
		}
		if id >= 100 && halting.Load() {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}}
	stopFirst, stopSecond := r.start(s), r.start(s)
	r.publish(200)
	r.awaitRows("effects", 175)
	r.awaitRows("inbox", 25)
	r.Exec(t, `CREATE TABLE {schema}.first_time AS TABLE {schema}.effects`)
	// Horizons as pruning leaves them would make every event a dead letter.
	r.Exec(t, `INSERT INTO {schema}.processed_horizons VALUES ('reports', 'totals', now())`)

	r.rewind(time.Time{})
	h := r.until(totals, lag(200))
	require.Equal(t, int64(200), h.Replay.Total)
	r.requireCommitted(0)
	require.Zero(t, r.count("inbox"), "stored messages would overtake the events before them")
	failing.Store(false)
	halting.Store(true)
	r.publish(20)
	r.resume()
	r.awaitRows("effects", 100)
	r.until(totals, func(h admin.Handler) bool {
		return h.State == admin.HandlerReplaying && h.Replay.Done > 0 && h.Replay.Done < 200
	})
	require.ErrorIs(t, r.Replay(t.Context(), totals, time.Now().Add(-time.Second)), admin.ErrCannotChange, "it would cut this one short")

	go stopFirst()
	stopSecond()
	stopFirst()
	halting.Store(false)
	r.start(s)
	r.until(totals, replayed)
	r.requireEffects(0)
	require.Equal(t, 175, r.count("effects JOIN {schema}.first_time USING (id, idempotency_key)"))
}

func TestANewGroupStartsFromNowOnlyOnce(t *testing.T) {
	r := newRig(t)
	r.publish(16)
	stop := r.start(setup{fromNow: true})
	r.requireCommitted(16)
	stop()

	r.publish(16)
	r.start(setup{fromNow: true})
	r.requireEffects(16)
}
