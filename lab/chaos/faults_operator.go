//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/middleware"
)

const (
	// mirror is a second handler of the topic single, and its group. It writes a table of its own
	// that no other fault watches, so all of them may overlap with a pause or a replay.
	mirror = "mirror"
	// operator is whoever steers it.
	operator = "operator"
)

var steered = admin.HandlerRef{Consumer: "chaos", Name: mirror}

// copyEvents is the mirror. Like the other handlers it fails some first attempts, so that a
// replay meets stored messages.
func copyEvents(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
	var keys []int
	var ids []int64
	for _, msg := range msgs {
		var p payload
		if err := json.Unmarshal(msg.Payload, &p); err != nil {
			return err
		}
		if p.ID%211 == 0 && middleware.Attempt(msg.Context()) == 1 {
			return errFirstTime
		}
		keys, ids = append(keys, p.Key), append(ids, p.ID)
	}
	_, err := tx.Exec(ctx, `INSERT INTO mirrored (topic, key, id)
		SELECT $1, key, id FROM unnest($2::int[], $3::bigint[]) WITH ORDINALITY e(key, id, n) ORDER BY n`, single, keys, ids)
	return err
}

// whilePaused pauses the handler, does some things, each until it succeeds, and resumes it.
func (s *system) whilePaused(ctx context.Context, steps ...func(*admin.Admin) error) error {
	a, err := admin.New(s.db, admin.Config{})
	if err != nil {
		return err
	}
	if err := s.until(ctx, func() error { return a.Pause(ctx, steered) }); err != nil {
		return err
	}
	for _, step := range steps {
		if err := s.until(ctx, func() error { return step(a) }); err != nil {
			return err
		}
	}
	return s.until(ctx, func() error { return a.Resume(ctx, steered) })
}

func (s *system) pauseAndResume(ctx context.Context, f fault) error {
	return s.whilePaused(ctx, func(*admin.Admin) error {
		pause.For(ctx, f.lasts)
		return nil
	})
}

// replay rebuilds the mirror's table. The checker then wants each event once and in order, as ever.
func (s *system) replay(ctx context.Context, _ fault) error {
	ask := func(a *admin.Admin) error { return a.Replay(ctx, steered, time.Time{}) }
	prepared := func(a *admin.Admin) error {
		h, err := a.Handler(ctx, steered)
		if err == nil && h.Replay != nil && h.Replay.Preparing {
			return errors.New("the replay is not prepared: " + h.Obstacle)
		}
		return err
	}
	empty := func(*admin.Admin) error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = on; DELETE FROM mirrored`)
			return err
		})
	}
	return s.whilePaused(ctx, ask, prepared, empty)
}
