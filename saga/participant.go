package saga

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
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
	// That is much faster, and is for handlers that only use the database. They hold the
	// connection throughout, run one after another, and again if another in the batch fails or is rejected.
	Batch *middleware.BatchConfig
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Participant carries out the commands of any orchestrator's sagas. Any number of
// instances can run.
type Participant struct {
	db         pg.DB
	log        *slog.Logger
	leases     *leases
	schema     pg.Schema
	once       consumer
	batch      *middleware.BatchConfig
	handlers   map[route]Handler
	topics     []string
	pruner     *pg.Janitor
	lastFailed atomic.Bool
}

// NewParticipant returns a participant with the handlers, which must cover every
// command that is sent to their topics.
func NewParticipant(pool *pgxpool.Pool, cfg ParticipantConfig, handlers ...Handler) (*Participant, error) {
	return newParticipant(pg.Pgx(pool), opener(pool, middleware.New), cfg, handlers)
}

// NewParticipantSQL is [NewParticipant] on database/sql, with any PostgreSQL driver.
func NewParticipantSQL(db *sql.DB, cfg ParticipantConfig, handlers ...Handler) (*Participant, error) {
	return newParticipant(pg.Std(db), opener(db, middleware.NewSQL), cfg, handlers)
}

func newParticipant(db pg.DB, open openConsumer, cfg ParticipantConfig, handlers []Handler) (*Participant, error) {
	once, err := open(middleware.Config{Consumer: cfg.Consumer, Schema: cfg.Schema, Inbox: cfg.Inbox, Logger: cfg.Logger})
	schema, badSchema := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, badSchema); err != nil {
		return nil, fmt.Errorf("saga: %w", err)
	}
	if len(handlers) == 0 {
		return nil, errors.New("saga: give the participant one or more handlers")
	}
	p := &Participant{
		db: db, schema: schema, once: once, handlers: map[route]Handler{},
		log: cmp.Or(cfg.Logger, slog.Default()), leases: &leases{db: db, schema: schema, term: leaseTerm},
	}
	p.pruner = pg.NewJanitor(p.log, "prune saga_steps", p.prune)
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
		if err := once.checkTx(h.txType); err != nil {
			return nil, fmt.Errorf("saga: the handler of %s %w", h.command, err)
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
		handler := p.once.alone(p.handleAlone)
		if p.batch != nil {
			handler = p.once.batched(*p.batch, p.handleBatch)
		}
		name := "saga:" + topic
		router.AddConsumerHandler(name, topic, p.once.SubscriberFor(name, newWatching(sub, p.pruner.Run)), p.reporting(handler))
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

// read returns the command in a message, and its handler.
func (p *Participant) read(msg *message.Message) (*command, Handler, error) {
	p.pruner.Nudge()
	c, err := parseCommand(msg)
	if err != nil {
		return nil, Handler{}, err
	}
	h, err := p.handlerOf(c)
	return c, h, err
}
