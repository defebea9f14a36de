package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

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
	// Batch, if set, lets commands share a transaction, 50 of them if Size is zero.
	// That is much faster for handlers that only use the database. They run one
	// after another, and again if another in the batch fails.
	Batch *middleware.BatchConfig
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Handler is made by [Handle] or [HandleUndo].
type Handler struct {
	route
	topic string
	run   func(ctx context.Context, tx pgx.Tx, payload []byte, action PastAction) (result []byte, err error)
}

type route struct {
	command string
	undo    bool
}

// Handle has fn carry out a command, at most once to success for each step of each
// saga. Its writes and the reply commit together. If it returns [Reject] they are
// rolled back and the saga is told; any other error is tried again.
func Handle[Req, Res any](cmd Command[Req, Res], fn func(ctx context.Context, tx pgx.Tx, req Req) (Res, error)) Handler {
	h := Handler{route: route{cmd.Name, false}, topic: cmd.Topic}
	if fn != nil {
		h.run = func(ctx context.Context, tx pgx.Tx, payload []byte, _ PastAction) ([]byte, error) {
			req, err := decode[Req]("the command "+cmd.Name, payload)
			if err != nil {
				return nil, err
			}
			res, err := fn(ctx, tx, req)
			if _, none := any(res).(None); none || err != nil {
				return nil, err
			}
			return encode("the result of "+cmd.Name, &res)
		}
	}
	return h
}

// PastAction is what an undo is told of the action that it takes back.
type PastAction struct {
	// Committed says whether the action's transaction committed. If not it never
	// will, and there is nothing in the database to take back.
	Committed bool
	// IdempotencyKey is the action's. Even one that never committed may have used it:
	// a card can be charged by a transaction that then rolls back.
	IdempotencyKey string
}

// HandleUndo has fn carry out a command that is some step's Undo, at most once to
// success. It runs whether or not the action did, so look at action.Committed.
func HandleUndo[Req, Res any](cmd Command[Req, Res], fn func(ctx context.Context, tx pgx.Tx, req Req, action PastAction) error) Handler {
	h := Handler{route: route{cmd.Name, true}, topic: cmd.Topic}
	if fn != nil {
		h.run = func(ctx context.Context, tx pgx.Tx, payload []byte, action PastAction) ([]byte, error) {
			req, err := decode[Req]("the command "+cmd.Name, payload)
			if err != nil {
				return nil, err
			}
			return nil, fn(ctx, tx, req, action)
		}
	}
	return h
}

// Participant carries out the commands of any orchestrator's sagas. Any number of
// instances can run.
type Participant struct {
	pool     *pgxpool.Pool
	schema   pg.Schema
	once     *middleware.Once
	batch    *middleware.BatchConfig
	handlers map[route]Handler
	topics   []string
	pruner   *pg.Janitor
}

// NewParticipant returns a participant with the handlers, which must cover every
// command that is sent to their topics.
func NewParticipant(pool *pgxpool.Pool, cfg ParticipantConfig, handlers ...Handler) (*Participant, error) {
	once, err := middleware.New(pool, middleware.Config{Consumer: cfg.Consumer, Schema: cfg.Schema, Inbox: cfg.Inbox, Logger: cfg.Logger})
	schema, badSchema := pg.ParseSchema(cfg.Schema)
	if err = cmp.Or(err, badSchema); err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	if len(handlers) == 0 {
		return nil, errors.New("saga: give the participant one or more handlers")
	}
	p := &Participant{pool: pool, schema: schema, once: once, handlers: map[route]Handler{}}
	p.pruner = pg.NewJanitor(cmp.Or(cfg.Logger, slog.Default()), "prune saga_steps", p.prune)
	if cfg.Batch != nil {
		p.batch = &middleware.BatchConfig{Size: cmp.Or(cfg.Batch.Size, defaultBatch), Workers: cfg.Batch.Workers}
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
		if p.handlers[h.route] = h; !slices.Contains(p.topics, h.topic) {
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
	steps, now, err := s.lockSteps(ctx, commands)
	if err != nil {
		return err
	}
	for i, c := range commands {
		ctx := withCall(msgs[i].Context(), c.id, c.key, c.kind == undoing)
		var fatal error
		answer, err := steps[c.key].meet(c, now, func(action PastAction) (result []byte, failure error) {
			failure, fatal = s.guard(ctx, 0, func() error {
				return c.traceCommand(ctx, func(ctx context.Context) (err error) {
					result, err = handlers[i].run(ctx, tx, c.payload, action)
					return err
				})
			})
			return result, failure
		})
		if err = cmp.Or(fatal, err); err != nil {
			return err
		}
		s.emit(ctx, c.replyEvent(answer))
	}
	s.saveSteps(steps)
	return s.finish(ctx)
}
