package relay

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/wire"
)

var _ wire.Leader = (*term)(nil)

// OutboxID implements [wire.Leader].
func (t *term) OutboxID() string { return t.settings.outboxID }

// ConfirmLease implements [wire.Leader]. A term that cannot show its lease ends at once, or
// its publisher would try again, and fence the true leader each time.
func (t *term) ConfirmLease(ctx context.Context) error {
	b := t.schema.Begin()
	t.lease.check(b)
	err := b.Commit(ctx, t.db)
	if err != nil && ctx.Err() == nil {
		t.end(fmt.Errorf("confirm the lease: %w", err))
	}
	return err
}

// metadataSettles is how long a broker that is answering may take to hear of added partitions.
const metadataSettles = 10 * time.Second

var errKeysMoving = errors.New("its keys are about to move to added partitions")

// keyLayouts holds the rows of outbox_topics that a term has used. They stay true for the
// term, since whoever changes one takes the lease away.
type keyLayouts struct {
	mu      sync.Mutex
	byTopic map[string]*keyLayout
}

type keyLayout struct {
	partitions int
	heldUntil  time.Time
	warnedAt   time.Time
	// loadedAt is when the row was read. An earlier count may be from before keys were moved.
	loadedAt time.Time
	// fewerSince is when a broker first gave a lower count after that.
	fewerSince time.Time
}

// KeyPartitions implements [wire.Leader].
func (t *term) KeyPartitions(ctx context.Context, topic string, partitions int, countedAt time.Time) (int, error) {
	t.layouts.mu.Lock()
	defer t.layouts.mu.Unlock()
	layout := t.layouts.byTopic[topic]
	if layout == nil {
		var err error
		layout, err = t.storeLayout(ctx, topic, partitions)
		if err != nil {
			return 0, err
		}
		t.layouts.byTopic[topic] = layout
	}
	if time.Now().Before(layout.heldUntil) {
		return 0, &wire.WaitError{Partition: wire.Partition{Topic: topic, Index: wire.UnknownPartition}, Cause: errKeysMoving}
	}
	if partitions < layout.partitions {
		return t.shrunkLayout(ctx, topic, layout, partitions, countedAt)
	}
	layout.fewerSince = time.Time{}
	if partitions > layout.partitions && time.Since(layout.warnedAt) > time.Hour {
		layout.warnedAt = time.Now()
		t.log.Warn("topic has gained partitions, and its keys stay where they were; move them with: millrace topics grow "+topic,
			"topic", topic, "partitions", partitions, "with_keys", layout.partitions)
	}
	return layout.partitions, nil
}

// shrunkLayout handles a count below the stored one. Either the publisher has yet to hear of
// added partitions, or the topic was made anew, and has no earlier events to overtake.
// It takes two new answers from brokers to show the latter. In an outage the publisher repeats
// its last count, and a broker that has just come back may be behind.
func (t *term) shrunkLayout(ctx context.Context, topic string, layout *keyLayout, partitions int, countedAt time.Time) (int, error) {
	if layout.fewerSince.IsZero() && countedAt.After(layout.loadedAt) {
		layout.fewerSince = countedAt
	}
	if layout.fewerSince.IsZero() || countedAt.Sub(layout.fewerSince) < metadataSettles {
		return 0, fmt.Errorf("%w: %q has %d, and had %d", wire.ErrFewerPartitions, topic, partitions, layout.partitions)
	}
	b := t.lease.begin()
	b.Queue(`UPDATE {schema}.outbox_topics SET partitions = $2 WHERE topic = $1`, topic, partitions)
	if err := b.Commit(ctx, t.db); err != nil {
		return 0, fmt.Errorf("store the partitions of topic %q: %w", topic, err)
	}
	*layout = keyLayout{partitions: partitions, loadedAt: time.Now()}
	return partitions, nil
}

// storeLayout records the partitions of a topic that is new to the outbox, and returns its row.
func (t *term) storeLayout(ctx context.Context, topic string, partitions int) (*keyLayout, error) {
	layout := keyLayout{loadedAt: time.Now()}
	b := t.lease.begin()
	b.Queue(`INSERT INTO {schema}.outbox_topics (topic, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING`, topic, partitions)
	b.Queue(`SELECT partitions, (coalesce(extract(epoch FROM held_until - clock_timestamp()), 0) * 1e9)::bigint
		FROM {schema}.outbox_topics WHERE topic = $1`, topic).
		Each(func(row pg.Row) error {
			var held time.Duration
			err := row.Scan(&layout.partitions, (*int64)(&held))
			layout.heldUntil = time.Now().Add(held)
			return err
		})
	if err := b.Commit(ctx, t.db); err != nil {
		err = fmt.Errorf("store the partitions of topic %q: %w", topic, err)
		if ctx.Err() == nil {
			t.end(err)
		}
		return nil, err
	}
	return &layout, nil
}
