package saga

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/middleware"
)

// OrchestratorConfig describes an orchestrator. Consumer and ReplyTopic are required.
type OrchestratorConfig struct {
	// Consumer names the service, as in middleware.Config.
	Consumer string
	// ReplyTopic is where participants answer. It is this service's alone, and must
	// not change while sagas are unfinished.
	ReplyTopic string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Retention is how long a finished saga and its history are kept; 30 days if
	// zero, and at least a minute. After that its id can be started again, as a new saga.
	Retention time.Duration
	// Inbox says how a failed local step or OnEnd is tried again before the saga is
	// stuck, and the same for a reply that cannot be handled at all.
	Inbox inbox.Policy
	// ShareTransactions lets the [Local] steps and OnEnd of different sagas run in one
	// transaction, which is faster. They then share SET LOCAL, now() and locks, and are
	// run again when another of them fails. Without it, only replies that lead to none
	// of that code share a transaction.
	ShareTransactions bool
	// Batch bounds the replies that share a transaction; 50, with 2 workers, if zero.
	Batch middleware.BatchConfig
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

// Orchestrator takes sagas through their steps. Any number of instances can run.
type Orchestrator struct {
	*Store
	cfg    OrchestratorConfig
	once   consumer
	policy retry.Policy
	plans  map[planKey]*plan
	// watches are the watchers whose deadlines this orchestrator acts on.
	watches    []string
	pruner     *pg.Janitor
	lastFailed atomic.Bool
	// lastTimeout is the statement timeout that local work last began with.
	lastTimeout atomic.Int64
}

const minRetention = time.Minute

type planKey struct {
	name    string
	version int
}

// After a failure each message of a batch may take a savepoint, and PostgreSQL slows
// down for everyone while a transaction has more than 64.
func batchDefaults(cfg middleware.BatchConfig) middleware.BatchConfig {
	return middleware.BatchConfig{Size: cmp.Or(cfg.Size, 50), Workers: cmp.Or(cfg.Workers, 2)}
}

// NewOrchestrator returns an orchestrator for the definitions, among which may be
// several versions of one saga. A process that only starts sagas need not Register it.
func NewOrchestrator(pool *pgxpool.Pool, cfg OrchestratorConfig, definitions ...AnyDefinition) (*Orchestrator, error) {
	store, err := NewStore(pool, cfg.Schema)
	if err != nil {
		return nil, err
	}
	return newOrchestrator(store, opener(pool, middleware.New), cfg, definitions)
}

// NewOrchestratorSQL is [NewOrchestrator] on database/sql, with any PostgreSQL driver. Its
// [Local] steps take a *sql.Tx, and so does [Definition.OnEndSQL].
func NewOrchestratorSQL(db *sql.DB, cfg OrchestratorConfig, definitions ...AnyDefinition) (*Orchestrator, error) {
	store, err := NewStoreSQL(db, cfg.Schema)
	if err != nil {
		return nil, err
	}
	return newOrchestrator(store, opener(db, middleware.NewSQL), cfg, definitions)
}

func newOrchestrator(store *Store, open openConsumer, cfg OrchestratorConfig, definitions []AnyDefinition) (_ *Orchestrator, err error) {
	cfg.ReplyTopic, cfg.Retention = setting.Trim(cfg.ReplyTopic), cmp.Or(cfg.Retention, 30*24*time.Hour)
	cfg.Batch, cfg.Logger = batchDefaults(cfg.Batch), cmp.Or(cfg.Logger, slog.Default())
	o := &Orchestrator{Store: store, cfg: cfg, plans: map[planKey]*plan{}, watches: []string{cfg.ReplyTopic}}
	o.pruner = pg.NewJanitor(cfg.Logger, "prune sagas", o.prune)
	o.pruner.Wake()

	o.once, err = open(middleware.Config{Consumer: cfg.Consumer, Schema: cfg.Schema, Inbox: cfg.Inbox, Logger: cfg.Logger})
	if err == nil {
		o.policy, err = retry.Policy(cfg.Inbox).WithDefaults()
	}
	err = cmp.Or(err, checkTopic("ReplyTopic", cfg.ReplyTopic), setting.CheckDuration("OrchestratorConfig.Retention", cfg.Retention, minRetention))
	switch {
	case err != nil:
		return nil, fmt.Errorf("saga: %w", err)
	case cfg.Retention > 10*maxTimeout:
		return nil, fmt.Errorf("saga: OrchestratorConfig.Retention is %v, but must be at most a hundred years", cfg.Retention)
	case len(definitions) == 0 || slices.ContainsFunc(definitions, func(d AnyDefinition) bool { return d == nil }):
		return nil, errors.New("saga: give the orchestrator one or more definitions")
	}
	for _, d := range definitions {
		if err := o.add(d); err != nil {
			return nil, err
		}
	}
	return o, nil
}

func (o *Orchestrator) add(d AnyDefinition) error {
	p, err := d.plan()
	if err != nil {
		return err
	}
	key := planKey{p.name, p.version}
	if o.plans[key] != nil {
		return fmt.Errorf("saga: version %d of %q is given twice", p.version, p.name)
	}
	for _, s := range p.steps {
		if err := cmp.Or(o.checkAction(s.do), o.checkAction(s.undo)); err != nil {
			return fmt.Errorf("saga: step %q of %q %w", s.name, p.name, err)
		}
	}
	if p.onEnd != nil && o.once.checkTx(p.onEnd.txType) != nil {
		return fmt.Errorf("saga: %q must have OnEnd for NewOrchestrator, and OnEndSQL for NewOrchestratorSQL", p.name)
	}
	o.plans[key] = p
	o.watches = append(o.watches, planID(p.name, p.version, p.stored))
	return nil
}

func (o *Orchestrator) checkAction(a *action) error {
	switch {
	case a == nil:
		return nil
	case a.topic == o.cfg.ReplyTopic:
		return errors.New("sends its command to the ReplyTopic; replies need a topic of their own")
	}
	return o.once.checkTx(a.txType)
}

// Register adds the handler of replies and deadlines to the router. It wraps the
// subscriber and the handler itself, so keep middleware.Consumer.Middleware off it.
func (o *Orchestrator) Register(router *message.Router, sub message.Subscriber) {
	name := "saga:" + o.cfg.ReplyTopic
	router.AddConsumerHandler(name, o.cfg.ReplyTopic, o.once.SubscriberFor(name, newWatching(sub, o.watch, o.pruner.Run)), o.handler())
}

// handle advances the messages' sagas. Unless runLocal is set, a saga stops short of
// the user's code that needs the transaction, and is woken to run it in another.
func (o *Orchestrator) handle(ctx context.Context, tx *pg.HandlerTx, msgs []*message.Message, runLocal bool) (err error) {
	refs, inputs := make([]ref, len(msgs)), make([]input, len(msgs))
	for i, msg := range msgs {
		if refs[i], inputs[i], err = parseInput(msg); err != nil {
			return err
		}
	}
	s, records := &session{tx: tx, schema: o.schema}, records{}
	s.queue(records.lock(o.schema, refs))
	if timeout := time.Duration(o.lastTimeout.Load()); runLocal && timeout > 0 {
		s.beginUserWork(timeout)
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	err = s.work(&o.lastFailed, func() error {
		for _, r := range records {
			r.state = r.found
		}
		for i, msg := range msgs {
			if r := records[refs[i]]; r == nil {
				o.cfg.Logger.Warn("reply is ignored: its saga has been pruned or is another service's", "saga", refs[i].name, "id", refs[i].id)
			} else if err := o.advance(msg.Context(), s, r, inputs[i], runLocal); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	save, err := records.save(o.schema, o.cfg.Retention)
	if err != nil {
		return err
	}
	s.queue(save)
	return s.finish(ctx)
}

func (o *Orchestrator) advance(ctx context.Context, s *session, r *record, in input, runLocal bool) (err error) {
	ctx, end := r.traceAdvance(ctx)
	defer func() { end(err) }()
	was, failures := r.status(), r.Failures
	p, missing := o.planOf(r)
	switch {
	case p == nil && r.Finished:
		r.Ignored++
	case p == nil:
		r.hold(in, r.age(), missing)
	default:
		d := driver{plan: p, state: &r.state, now: r.age, policy: o.policy}
		if runLocal {
			d.local = func(at *state, work func(context.Context, any) error) (failure, fatal error) {
				timeout := p.statementTimeout(at)
				if !s.holdsWork {
					o.lastTimeout.Store(int64(timeout))
				}
				return s.guard(ctx, timeout, func(tx any) error {
					return r.traceLocal(ctx, at.progress, func(ctx context.Context) error { return work(ctx, tx) })
				})
			}
		}
		if err := d.receive(in); err != nil {
			return err
		}
		// A saga that is stuck on a changed step must not take the changed routes for its own.
		if !p.changed(&r.state) {
			r.Routes = p.routes
		}
		for _, c := range d.sent {
			s.emit(ctx, c.event())
		}
	}

	switch status := r.status(); {
	case status == Stuck && was != Stuck:
		o.cfg.Logger.Error("saga is stuck", "saga", r.name, "id", r.ID, "step", r.Step, "error", r.Problem)
	case status == Waiting && was != Waiting:
		o.cfg.Logger.Warn("saga waits for its definition", "saga", r.name, "id", r.ID, "error", r.Missing)
	case r.Failures > failures:
		o.cfg.Logger.Warn("saga step failed and will be tried again", "saga", r.name, "id", r.ID, "step", r.Step, "error", r.Problem)
	}
	return nil
}

// planOf returns the saga's plan, or why there is none.
func (o *Orchestrator) planOf(r *record) (_ *plan, missing string) {
	p := o.plans[planKey{r.name, r.version}]
	switch {
	case p == nil:
		return nil, fmt.Sprintf("the orchestrator has no version %d of %s; deploy one that has", r.version, r.name)
	case !slices.Equal(p.stored, r.Steps):
		return nil, fmt.Sprintf("version %d of %s had the steps %q and now has %q; restore them, and give the new ones a new Version",
			r.version, r.name, r.Steps, p.stored)
	}
	if moved := p.movedSince(&r.state); moved != "" {
		return nil, fmt.Sprintf("since this saga started, version %d of %s has changed: %s; restore it, and give the change a new Version",
			r.version, r.name, moved)
	}
	return p, ""
}
