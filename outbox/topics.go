package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/wire"
)

// KeyLayout says how many of a topic's partitions take its keys: as many as it had
// when a relay first sent to it, until [Store.MoveKeys] changes that.
type KeyLayout struct {
	Topic      string `json:"topic"`
	Partitions int    `json:"key_partitions"`
}

// KeyLayouts returns the layout of each topic that a relay has sent to, sorted by topic.
func (s *Store) KeyLayouts(ctx context.Context) ([]KeyLayout, error) {
	var layouts []KeyLayout
	b := s.schema.Snapshot()
	b.Queue(`SELECT topic, partitions FROM {schema}.outbox_topics ORDER BY topic`).Each(func(row pg.Row) error {
		var l KeyLayout
		err := row.Scan(&l.Topic, &l.Partitions)
		layouts = append(layouts, l)
		return err
	})
	if err := b.Commit(ctx, s.db); err != nil {
		return nil, fmt.Errorf("outbox: read the topics: %w", err)
	}
	return layouts, nil
}

// KeyMove spreads a topic's keys over more partitions.
type KeyMove struct {
	Topic string
	// To is how many partitions are to take keys. From is how many take them now, and is used only if no relay
	// has recorded that.
	From, To int
	// Prepare, if set, is called once the keys are sure to stay where they are. It may add the partitions.
	Prepare func(ctx context.Context) error
	// Drain returns once every consumer has handled what the topic holds at the time of the call.
	// Meanwhile relays park the topic's new events. If it is nil, the keys move at once, and a
	// new event can overtake an older one.
	Drain func(ctx context.Context) error
	// MaxHold limits how long Drain may keep events parked; a minute if zero.
	MaxHold time.Duration
}

// holdMargin keeps a hold in force while the move that ends it commits.
const holdMargin = 5 * time.Second

// MoveKeys has relays use To partitions for a topic's keys. If it fails or its process
// dies, the keys stay where they were, and sending resumes by the end of MaxHold.
func (s *Store) MoveKeys(ctx context.Context, move KeyMove) error {
	if err := s.moveKeys(ctx, move); err != nil {
		return fmt.Errorf("outbox: move the keys of topic %q: %w", move.Topic, err)
	}
	return nil
}

func (s *Store) moveKeys(ctx context.Context, move KeyMove) error {
	if move.MaxHold == 0 {
		move.MaxHold = time.Minute
	}
	if err := errors.Join(wire.CheckTopic(move.Topic), setting.CheckDuration("MaxHold", move.MaxHold, 100*time.Millisecond)); err != nil {
		return err
	}
	if move.From < 1 || move.To < move.From {
		return errors.New("set From to at least 1, and To to at least From")
	}
	b := s.schema.Begin()
	b.Queue(`INSERT INTO {schema}.outbox_topics (topic, partitions) VALUES ($1, $2) ON CONFLICT DO NOTHING`, move.Topic, move.From)
	if err := b.Commit(ctx, s.db); err != nil {
		return err
	}
	if move.Prepare != nil {
		if err := move.Prepare(ctx); err != nil {
			return err
		}
	}
	if move.Drain == nil {
		_, err := s.changeLayout(ctx, `SET partitions = $2, held_until = NULL WHERE topic = $1`, move.Topic, move.To)
		return err
	}

	hold, err := s.changeLayout(ctx, `SET held_until = clock_timestamp() + $2::interval
		WHERE topic = $1 AND (held_until IS NULL OR held_until < clock_timestamp())`, move.Topic, move.MaxHold+2*holdMargin)
	if err != nil {
		return err
	}
	draining, cancel := context.WithTimeout(ctx, move.MaxHold)
	defer cancel()
	err = move.Drain(draining)
	if err == nil {
		_, err = s.changeLayout(ctx, `SET partitions = $3, held_until = NULL
			WHERE topic = $1 AND held_until = $2 AND held_until > clock_timestamp() + $4::interval`, move.Topic, hold, move.To, holdMargin)
	}
	if err != nil {
		// If this fails too, the hold runs out.
		_, _ = s.changeLayout(context.WithoutCancel(ctx), `SET held_until = NULL WHERE topic = $1 AND held_until = $2`, move.Topic, hold)
	}
	return err
}

// changeLayout updates a topic's row, and takes the lease away so that the next leader reads it.
// Whatever the old leader sends from then on stays pending, so the next sends it again, in order.
func (s *Store) changeLayout(ctx context.Context, update string, args ...any) (heldUntil *time.Time, err error) {
	changed := false
	err = s.takeTurn(ctx, func(b *pg.Batch) {
		b.Queue(`WITH changed AS (
				UPDATE {schema}.outbox_topics `+update+` RETURNING held_until
			), deposed AS (
				DELETE FROM {schema}.outbox_lease WHERE singleton AND EXISTS (SELECT FROM changed)
			) SELECT held_until FROM changed`, args...,
		).Each(func(row pg.Row) error {
			changed = true
			return row.Scan(&heldUntil)
		})
	})
	if err == nil && !changed {
		err = errors.New("another move is under way, or this one took too long; try again")
	}
	return heldUntil, err
}
