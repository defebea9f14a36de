package outbox_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox"
)

func TestKeysStayOnTheirPartitionsUntilTheyAreMoved(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	k := r.cluster()
	key, admin := keyOn(3, 4), k.publisher()
	stop := k.relay()
	r.commit(valued("orders", key, "before")...)
	require.EqualValues(t, 1, k.awaitValue("orders", key, "before").Partition)
	require.NoError(t, admin.GrowTopic(t.Context(), "orders", 4))
	stop()
	k.relay() // which sees all four at once
	r.commit(valued("orders", key, "grown")...)
	require.EqualValues(t, 1, k.awaitValue("orders", key, "grown").Partition)
	r.logged("topic has gained partitions, and its keys stay where they were; move them with: millrace topics grow orders", 1)

	move := func(payload string, result error) error {
		r.until(nothingPending)
		return r.store().MoveKeys(t.Context(), outbox.KeyMove{Topic: "orders", From: 4, To: 4, Drain: func(ctx context.Context) error {
			r.commit(slices.Concat(valued("orders", key, payload), valued("audit", key, payload))...)
			k.awaitValue("audit", key, payload)
			r.until(`(SELECT count(*) = 1 AND min(error) LIKE '%about to move%' FROM {schema}.outbox_pending)`)
			second := r.store().MoveKeys(ctx, outbox.KeyMove{Topic: "orders", From: 4, To: 4, Drain: nothing})
			require.ErrorContains(t, second, "another move is under way")
			return result
		}})
	}
	require.ErrorContains(t, move("given up", errors.New("a consumer is stuck")), "a consumer is stuck")
	require.EqualValues(t, 1, k.awaitValue("orders", key, "given up").Partition)
	require.NoError(t, move("moved", nil))
	require.EqualValues(t, 3, k.awaitValue("orders", key, "moved").Partition)
}

// leaderOffers is a publisher that takes everything, and hands out the relay that called it.
type leaderOffers struct {
	*broker
	leaders chan wire.Leader
}

func (p leaderOffers) PublishBatch(ctx context.Context, _ []outbox.Record) []error {
	select {
	case p.leaders <- wire.LeaderOf(ctx):
	default:
	}
	return nil
}

func TestKeysMoveBackOnlyAfterBrokersHaveGivenALowerCountForSomeTime(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `INSERT INTO {schema}.outbox_topics (topic, partitions) VALUES ('orders', 7)`)
	publisher := leaderOffers{r.broker, make(chan wire.Leader, 1)}
	r.relay(publisher, outbox.RelayConfig{})
	r.commit(event("k", "first"))
	leader, now := <-publisher.leaders, time.Now()

	for _, c := range []struct {
		name       string
		partitions int
		countedAt  time.Time
		want       int
	}{
		{"a count from before the move", 6, now.Add(-time.Hour), 0},
		{"a newer one, still from before the term", 6, now.Add(-time.Minute), 0},
		{"a count without a date", 6, time.Time{}, 0},
		{"a broker that is behind after an outage", 6, now.Add(time.Hour), 0},
		{"the broker has caught up", 7, now.Add(time.Hour + time.Second), 7},
		{"the topic is made anew", 3, now.Add(2 * time.Hour), 0},
		{"a second later", 3, now.Add(2*time.Hour + time.Second), 0},
		{"ten seconds later", 3, now.Add(2*time.Hour + 10*time.Second), 3},
	} {
		got, err := leader.KeyPartitions(t.Context(), "orders", c.partitions, c.countedAt)
		stored := r.Int(t, `SELECT partitions FROM {schema}.outbox_topics`)
		if c.want == 0 {
			require.ErrorIs(t, err, wire.ErrFewerPartitions, c.name)
			require.EqualValues(t, 7, stored, c.name)
			continue
		}
		require.NoError(t, err, c.name)
		require.Equal(t, c.want, got, c.name)
		require.EqualValues(t, c.want, stored, c.name)
	}
}

func TestATopicThatIsMadeAnewWithFewerPartitionsGetsItsEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Exec(t, `INSERT INTO {schema}.outbox_topics (topic, partitions) VALUES ('orders', 4)`)
	k := r.cluster()
	k.relay()
	key := keyOn(3, 4)
	r.commit(valued("orders", key, "first", "second")...)
	require.EqualValues(t, 1, k.awaitValue("orders", key, "second").Partition)
	require.Equal(t, []string{"first", "second"}, k.firstArrivals("orders", key))
}
