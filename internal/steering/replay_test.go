//go:build !apachekafka

package steering_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/testenv"
)

func obstacle(text string) func(admin.Handler) bool {
	return func(h admin.Handler) bool {
		return h.State == admin.HandlerPreparing && strings.Contains(h.Obstacle, text)
	}
}

func TestAReplayFromATimeLeavesEarlierEventsAndSkipsNoUnreadOne(t *testing.T) {
	r := newRig(t)
	stop := r.start(setup{})
	r.publishAt(16, time.Now().Add(-time.Hour))
	r.publishAt(16, time.Now().Add(-time.Minute))
	r.requireEffects(0)
	stop()
	r.publish(8)

	since := time.Now().Add(-10 * time.Minute)
	r.Exec(t, `INSERT INTO {schema}.processed_horizons VALUES ('reports', 'totals', $1)`, since)
	require.ErrorContains(t, r.Replay(t.Context(), totals, since), "have been pruned")
	r.Exec(t, `UPDATE {schema}.processed_horizons SET event_time = now() - interval '1 day'`)
	r.Exec(t, `DELETE FROM {schema}.effects`)
	require.NoError(t, r.Replay(t.Context(), totals, since))
	r.start(setup{})
	r.until(totals, replayed)
	r.requireEffects(16)
	require.Equal(t, 1, r.count("processed_horizons"))
}

// A member that is not on record is what an instance of an earlier version is.
func TestAReplayWaitsForAMemberThatKnowsNothingOfItAndForOpenClaims(t *testing.T) {
	r := newRig(t)
	r.start(setup{})
	r.publish(16)
	r.requireEffects(0)
	old := r.subscriber(setup{})
	t.Cleanup(func() { _ = old.Close() })
	messages, err := old.Subscribe(t.Context(), r.topic)
	require.NoError(t, err)
	open, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer open.Rollback(t.Context())
	_, err = open.Exec(t.Context(), r.SQL(`INSERT INTO {schema}.processed_events (consumer, handler, event_id) VALUES ('reports', 'totals', '1000')`))
	require.NoError(t, err)
	require.NoError(t, r.Pause(t.Context(), totals))
	r.await()
	r.publish(16)
	<-messages

	require.NoError(t, r.Replay(t.Context(), totals, time.Time{}))
	r.until(totals, obstacle("has not left"))
	require.NoError(t, old.Close())
	r.until(totals, obstacle("is still open"))
	require.Equal(t, 16, r.count("processed_events"))
	require.NoError(t, open.Commit(t.Context()))
	r.await()
	require.Zero(t, r.count("processed_events"))
	r.Exec(t, `DELETE FROM {schema}.effects`)
	r.resume()
	r.requireEffects(0)
}

func (r *rig) queue() store.Queue {
	c, err := store.New(pg.Pgx(r.Pool), r.Database.Schema, totals.Consumer, 0, testenv.Logger(r.t))
	require.NoError(r.t, err)
	return store.Queue{Consumer: c, Handler: totals.Name, Topic: r.topic}
}

func TestAnInstanceThatHasMissedAReplayCanNeitherClaimNorStore(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int64
	release := make(chan struct{})
	r.start(setup{before: func(context.Context, int) error {
		calls.Add(1)
		<-release
		return nil
	}})
	r.publish(1)
	require.Eventually(t, func() bool { return calls.Load() == 1 }, patience, time.Millisecond)

	// The handler goes on at once, as after a freeze, and before its instance has read of the replay.
	require.NoError(t, r.Pause(t.Context(), totals))
	require.NoError(t, r.Replay(t.Context(), totals, time.Time{}))
	close(release)
	r.await()
	require.Zero(t, r.count("effects"))

	late := store.Entry{Event: store.Event{ID: "late"}}
	require.ErrorContains(t, r.queue().Fenced(0).Add(t.Context(), []store.Entry{late}), "has been replayed")
	batch := r.queue().Fenced(0).Claim([]*store.Event{{ID: "late"}, {ID: "later"}}, 0)
	require.ErrorContains(t, pg.Query(t.Context(), pg.Pgx(r.Pool), batch), "has been replayed")
	r.resume()
	r.requireEffects(0)
}

func TestPreparingAReplayTwiceKeepsWhatTheTopicHasLostAndWhatTheReplayHasDone(t *testing.T) {
	r := newRig(t)
	stop := r.start(setup{})
	r.publish(16)
	r.requireEffects(0)
	stop()
	q := r.queue()
	expired := store.Entry{Event: store.Event{ID: "expired"}, Content: store.Content{Metadata: message.Metadata{millrace.MetaPosition: r.topic + "/0/4"}}}
	retained := store.Entry{Event: store.Event{ID: "retained"}, Content: store.Content{Metadata: message.Metadata{millrace.MetaPosition: r.topic + "/0/5"}}}
	require.NoError(t, q.Add(t.Context(), []store.Entry{expired, retained}))
	require.NoError(t, r.Replay(t.Context(), totals, time.Time{}))
	replay := store.Replay{Generation: r.Int(t, `SELECT generation FROM {schema}.handler_replays`)}

	// An instance saved these spans, and died.
	r.Exec(t, `UPDATE {schema}.handler_replays SET spans = '{"0":{"From":5,"To":9}}'`)
	require.NoError(t, q.PrepareReplay(t.Context(), replay, nil))
	require.Zero(t, r.count("processed_events"))
	require.Equal(t, 1, r.count("inbox_lanes"))
	require.Equal(t, 1, r.count("inbox WHERE event_id = 'expired'"))
	require.Equal(t, 1, r.count("inbox"))

	r.Exec(t, `INSERT INTO {schema}.processed_events (consumer, handler, event_id) VALUES ('reports', 'totals', 'replayed')`)
	require.NoError(t, q.PrepareReplay(t.Context(), replay, nil))
	require.Equal(t, 1, r.count("processed_events"))
}
