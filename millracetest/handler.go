package millracetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/middleware"
)

// Each delivery holds one of a pool's 16 connections.
const (
	copies     = 3
	sideBySide = 5
)

// CheckHandler runs each message through the real middleware, with a rollback, concurrent copies and a
// lost ack, and fails the test unless it takes effect exactly once. T is pgx.Tx or *sql.Tx, and [Message]
// makes a message with a key and a type.
//
//  1. The handler runs, and its transaction fails just before the commit. The test
//     ends if any table has changed or anything has reached the broker.
//  2. Three copies of the message arrive at once, beside those of up to four other
//     keys. One must commit.
//  3. The ack is lost after the commit, and the message comes again. The handler must
//     not run, and nothing may change.
//
// Messages that share a key go in order. Afterwards, assert that each had its effect
// once: that finds updates lost between keys, and outside calls that were repeated.
//
// Nothing else may write meanwhile, so call it before [Env.Run] and [Env.StartRelay].
func CheckHandler[T any](env *Env, handler func(ctx context.Context, tx T, msg *message.Message) error, msgs ...*message.Message) {
	env.t.Helper()
	env.checkPatience()
	rounds, err := inRounds(msgs)
	if env.running.Load() {
		err = errors.New("call it before Run and StartRelay, whose writes it would take for the handler's")
	}
	if err == nil {
		c := &check[T]{env: env, handler: handler}
		err = c.run(rounds)
	}
	if err != nil {
		env.t.Fatalf("millracetest: CheckHandler: %v", err)
	}
}

// inRounds groups the messages that may run side by side.
func inRounds(msgs []*message.Message) (rounds [][]*message.Message, _ error) {
	if len(msgs) == 0 {
		return nil, errors.New("give it one or more messages")
	}
	ids, earliest := map[string]bool{}, map[string]int{}
	for i, msg := range msgs {
		if msg == nil || msg.UUID == "" || ids[msg.UUID] {
			return nil, fmt.Errorf("message %d needs a UUID of its own, which Message gives it; the duplicates are made for you", i+1)
		}
		ids[msg.UUID] = true
		key := millrace.Key(msg)
		at := earliest[key]
		for at < len(rounds) && len(rounds[at]) == sideBySide {
			at++
		}
		if at == len(rounds) {
			rounds = append(rounds, nil)
		}
		if rounds[at] = append(rounds[at], msg); key != "" {
			earliest[key] = at + 1
		}
	}
	return rounds, nil
}

type check[T any] struct {
	env     *Env
	handler func(context.Context, T, *message.Message) error
	once    *middleware.Consumer[T]
}

func (c *check[T]) run(rounds [][]*message.Message) (err error) {
	// With a pool apart, waiting copies cannot starve a handler that reads through env.Pool.
	pool := testenv.Connect(c.env.t, c.env.URL)
	defer pool.Close()
	// A name for each call, so that two handlers can be given the same message.
	cfg := middleware.Config{Consumer: testenv.Name(c.env.t), DisableInbox: true, Logger: c.env.Logger}
	switch once := any(&c.once).(type) {
	case **middleware.Consumer[pgx.Tx]:
		*once, err = middleware.New(pool, cfg)
	case **middleware.Consumer[*sql.Tx]:
		db := stdlib.OpenDBFromPool(pool)
		defer db.Close()
		*once, err = middleware.NewSQL(db, cfg)
	default:
		err = fmt.Errorf("the handler is a %T, and must take a pgx.Tx or a *sql.Tx", c.handler)
	}
	if err != nil {
		return err
	}
	for _, round := range rounds {
		for _, step := range []func([]*message.Message) error{c.failBeforeCommit, c.deliverAtOnce, c.loseTheAck} {
			if err := step(round); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *check[T]) deliver(ctx context.Context, msg *message.Message, fn func(context.Context, T, *message.Message) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.env.Patience)
	defer cancel()
	delivery := msg.Copy()
	delivery.SetContext(ctx)
	err := c.once.Handle(fn, middleware.Named("checked"))(delivery)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("it had not returned after %v; a write outside the transaction may be waiting for a lock that the transaction holds: %w", c.env.Patience, err)
	}
	return err
}

var errBeforeCommit = errors.New("millracetest: a failure before the commit")

func (c *check[T]) failBeforeCommit(round []*message.Message) error {
	for _, msg := range round {
		before := c.env.snapshot()
		err := c.deliver(c.env.t.Context(), msg, func(ctx context.Context, tx T, msg *message.Message) error {
			if err := c.handler(ctx, tx, msg); err != nil {
				return err
			}
			return errBeforeCommit
		})
		if !errors.Is(err, errBeforeCommit) {
			return fmt.Errorf("the handler failed on message %q: %w", msg.UUID, err)
		}
		if changes := before.changesTo(c.env.snapshot()); changes != "" {
			return fmt.Errorf("writes escaped the transaction of message %q. It was rolled back, and these stayed:%s\n"+
				"Write through the tx that the handler is given, and add events to the outbox in it", msg.UUID, changes)
		}
	}
	return nil
}

func (c *check[T]) deliverAtOnce(round []*message.Message) error {
	// No handler starts until each message has been claimed, so that they do overlap.
	var claimed atomic.Int64
	all := make(chan struct{})
	succeeded := make([]atomic.Int64, len(round))
	g, ctx := errgroup.WithContext(c.env.t.Context())
	for i, msg := range slices.Repeat(round, copies) {
		g.Go(func() error {
			err := c.deliver(ctx, msg, func(ctx context.Context, tx T, msg *message.Message) error {
				if claimed.Add(1) == int64(len(round)) {
					close(all)
				}
				select {
				case <-all:
				case <-ctx.Done():
					return ctx.Err()
				}
				err := c.handler(ctx, tx, msg)
				if err == nil {
					succeeded[i%len(round)].Add(1)
				}
				return err
			})
			if err != nil {
				return fmt.Errorf("the handler failed on message %q, in its second run and beside %d other messages: %w", msg.UUID, len(round)-1, err)
			}
			return nil
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	for i, msg := range round {
		if n := succeeded[i].Load(); n != 1 {
			return fmt.Errorf("%d of %d copies of message %q were handled", n, copies, msg.UUID)
		}
	}
	return nil
}

func (c *check[T]) loseTheAck(round []*message.Message) error {
	before := c.env.snapshot()
	for _, msg := range round {
		err := c.deliver(c.env.t.Context(), msg, func(context.Context, T, *message.Message) error {
			return errors.New("it was handled again, so its claim is gone")
		})
		if err != nil {
			return fmt.Errorf("message %q came again after its commit: %w", msg.UUID, err)
		}
	}
	if changes := before.changesTo(c.env.snapshot()); changes != "" {
		return fmt.Errorf("writes escaped the transaction, and came after its commit:%s", changes)
	}
	return nil
}
