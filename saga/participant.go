package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/middleware"
)

// ParticipantConfig describes a participant. Only Consumer is required.
type ParticipantConfig struct {
	// Consumer names the service, as in middleware.Config.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Inbox says how a command whose handler fails is tried again.
	Inbox inbox.Policy
	// Batch, if set, lets commands share a transaction; 50, with 2 workers, if zero.
	// That is much faster, and is for handlers that only use the database. They run
	// one after another, and again if another in the batch fails or is rejected.
	Batch *middleware.BatchConfig
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Participant carries out the commands of any orchestrator's sagas. Any number of
// instances can run.
type Participant struct {
	pool       *pgxpool.Pool
	schema     pg.Schema
	once       *middleware.Once
	batch      *middleware.BatchConfig
	handlers   map[route]Handler
	topics     []string
	pruner     *pg.Janitor
	lastFailed atomic.Bool
}

// NewParticipant returns a participant with the handlers, which must cover every
// command that is sent to their topics.
func NewParticipant(pool *pgxpool.Pool, cfg ParticipantConfig, handlers ...Handler) (*Participant, error) {
	once, err := middleware.New(pool, middleware.Config{Consumer: cfg.Consumer, Schema: cfg.Schema, Inbox: cfg.Inbox, Logger: cfg.Logger})
	schema, badSchema := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, badSchema); err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	if len(handlers) == 0 {
		return nil, errors.New("saga: give the participant one or more handlers")
	}
	p := &Participant{pool: pool, schema: schema, once: once, handlers: map[route]Handler{}}
	p.pruner = pg.NewJanitor(cmp.Or(cfg.Logger, slog.Default()), "prune saga_steps", p.prune)
	if cfg.Batch != nil {
		p.batch = new(batchDefaults(*cfg.Batch))
	}
	for _, h := range handlers {
		switch err := checkCommand(h.command, h.topic); {
		case err != nil:
			return nil, fmt.Errorf("saga: %w", err)
		case h.run == nil:
			return nil, fmt.Errorf("saga: the handler of %s is nil", h.command)
		case p.handlers[h.route].run != nil:
			return nil, fmt.Errorf("saga: %s has two handlers", h.command)
		}
		h.runTime = new(runTime)
		p.handlers[h.route] = h
		if !slices.Contains(p.topics, h.topic) {
			p.topics = append(p.topics, h.topic)
		}
	}
	return p, nil
}

// Register adds a handler to the router for each of the commands' topics. It wraps the
// subscriber and the handlers itself, so keep middleware.Consumer.Middleware off them.
func (p *Participant) Register(router *message.Router, sub message.Subscriber) {
	for _, topic := range p.topics {
		handler := p.once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			return p.handle(ctx, tx, []*message.Message{msg})
		})
		if p.batch != nil {
			handler = p.once.HandleBatch(*p.batch, p.handle)
		}
		router.AddConsumerHandler("saga:"+topic, topic, p.once.Subscriber(sub), handler)
	}
}

// handlerOf fails with errors that are not permanent: a deploy may be under way.
func (p *Participant) handlerOf(c *command) (Handler, error) {
	h := p.handlers[route{c.name, c.kind == undoing}]
	switch {
	case h.run == nil && c.kind == undoing:
		return h, fmt.Errorf("saga: the participant has no HandleUndo for %.100q", c.name)
	case h.run == nil:
		return h, fmt.Errorf("saga: the participant has no Handle for %.100q", c.name)
	case c.action != "" && p.handlers[route{command: c.action}].run == nil && !c.committed:
		return h, fmt.Errorf("saga: %s undoes %.100q, which the participant has no Handle for; one participant must have both", c.name, c.action)
	}
	return h, nil
}

func (p *Participant) handle(ctx context.Context, tx pgx.Tx, msgs []*message.Message) (err error) {
	p.pruner.Nudge()
	commands, handlers := make([]*command, len(msgs)), make([]Handler, len(msgs))
	for i, msg := range msgs {
		if commands[i], err = parseCommand(msg); err != nil {
			return err
		}
		if handlers[i], err = p.handlerOf(commands[i]); err != nil {
			return err
		}
	}
	s := &session{tx: tx, schema: p.schema}
	steps, dbTime, err := s.lockSteps(ctx, commands)
	if err != nil {
		return err
	}
	lockedAt := time.Now()
	err = s.work(&p.lastFailed, func() error {
		for i := range steps {
			steps[i].stepRecord = steps[i].found
		}
		for i, c := range commands {
			now := dbTime.Add(time.Since(lockedAt))
			if err := s.carryOut(msgs[i].Context(), c, handlers[i], &steps.find(c.key).stepRecord, now); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.saveSteps(steps)
	return s.finish(ctx)
}

func (s *session) carryOut(ctx context.Context, c *command, h Handler, step *stepRecord, now time.Time) error {
	ctx = withCall(ctx, c.id, c.key, c.kind == undoing)
	var fatal error
	answer, err := step.respond(c, now, h.runTime.usual(), func(action PastAction) (result []byte, failure error) {
		defer h.runTime.measure()()
		failure, fatal = s.guard(ctx, 0, func() error {
			return c.traceCommand(ctx, func(ctx context.Context) (err error) {
				result, err = h.run(ctx, s.tx, c.payload, action)
				return err
			})
		})
		return result, failure
	})
	if err := cmp.Or(fatal, err); err != nil {
		return err
	}
	s.emit(ctx, c.replyEvent(answer))
	return nil
}
