package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/saga"
)

// order is a saga's data, and each of its commands.
type order struct {
	Number int    `json:"number"`
	Note   string `json:"note"`
}

// sagaKit is a way to run sagas: ours or a baseline.
type sagaKit struct {
	name     string
	settings []string
	// sender is the zero value for a kit that has no outbox.
	sender sender
	// localSteps, unless it is zero, is how many steps run countStep. There are then no participants.
	localSteps int
	// orchestrate starts the orchestrator, which sends its commands to the topics.
	orchestrate func(ctx context.Context, s *service, topics []string) (sagaStarter, error)
	participate func(ctx context.Context, s *service, replyTopic string) error
	// completed counts the completed sagas.
	completed string
	// waiting is how many other sagas the orchestrator has.
	waiting int
}

const countStep = `UPDATE progress SET steps = steps + 1 WHERE saga = $1`

type sagaStarter func(ctx context.Context, id string, o order) error

func (s *service) inTransaction(start func(ctx context.Context, tx pgx.Tx, id string, o order) error) sagaStarter {
	return func(ctx context.Context, id string, o order) error {
		return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return start(ctx, tx, id, o) })
	}
}

// sagaRun is a kit's services, running.
type sagaRun struct {
	kit  sagaKit
	home *service
	all  []*service
	// ahead has a token for each saga that is under way.
	ahead chan struct{}
	// ended gets a token as each saga reaches its last transaction.
	ended chan struct{}
	begin sagaStarter
}

func (k sagaKit) start(ctx context.Context, t *trial, sagas int) (*sagaRun, error) {
	services := 1 + sagaSteps - k.localSteps
	w, err := t.workload(ctx, standard(sagas).with(func(s *shape) { s.topics, s.keyless = services, true }))
	if err != nil {
		return nil, err
	}
	r := &sagaRun{kit: k, ahead: make(chan struct{}, sagaWindow), ended: make(chan struct{}, w.events)}
	for i, topic := range w.topicNames {
		name := t.name + "_" + strconv.Itoa(i)
		if i == 0 && k.waiting > 0 {
			name, topic = keptSagas, keptSagas
		}
		s, err := t.service(ctx, name, w, topic, k.sender)
		if err != nil {
			return nil, err
		}
		r.all = append(r.all, s)
	}
	r.home = r.all[0]
	if k.localSteps > 0 {
		if err := r.home.createProgress(ctx, w.events); err != nil {
			return nil, err
		}
	}
	r.home.books.meter = t.meter(r.home.books.meter.warmUp, w.events)
	r.home.books.handled = func() {
		r.ended <- struct{}{}
		select {
		case <-r.ahead:
		default: // a saga that was never started, which the audit will report
		}
	}
	if r.begin, err = k.orchestrate(ctx, r.home, w.topicNames[1:]); err != nil {
		return nil, err
	}
	for _, s := range r.all[1:] {
		if err := k.participate(ctx, s, r.home.topic); err != nil {
			return nil, err
		}
	}
	if k.sender.start == nil {
		return r, nil
	}
	for _, s := range r.all {
		if err := k.sender.start(ctx, s.trial); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// createProgress makes the table of countStep, with as many rows as accounts has.
func (s *service) createProgress(ctx context.Context, sagas int) error {
	err := s.exec(ctx, fmt.Sprintf(`CREATE TABLE progress (saga int PRIMARY KEY, steps int NOT NULL DEFAULT 0) WITH (fillfactor = 70);
		INSERT INTO progress (saga) SELECT generate_series(0, %d)`, max(sagas, 10_000)))
	if err != nil {
		return err
	}
	return s.settle(ctx, "progress")
}

func (r *sagaRun) place(ctx context.Context, e event) error {
	select {
	case r.ahead <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return r.begin(ctx, e.id, order{e.number, string(e.payload[numberBytes:])})
}

// run starts the sagas from..to, and waits until each has reached its last transaction.
func (r *sagaRun) run(ctx context.Context, from, to int) error {
	err := r.home.books.inParallel(ctx, writers, func(ctx context.Context, e event) error {
		if e.number < from || e.number >= to {
			return nil
		}
		return r.place(ctx, e)
	})
	if err != nil {
		return err
	}
	return await(ctx, to, func() (int, error) { return r.home.books.meter.done(), nil })
}

// audit fails unless every saga completed, with one effect in each service.
func (r *sagaRun) audit(ctx context.Context) error {
	for _, s := range r.all {
		if err := s.books.audit(ctx, s.trial); err != nil {
			return fmt.Errorf("service %s: %w", s.name, err)
		}
	}
	if r.kit.localSteps > 0 {
		if err := r.home.expect(ctx, r.home.books.events, fmt.Sprint(`SELECT count(*) FROM progress WHERE steps = `, r.kit.localSteps)); err != nil {
			return err
		}
	}
	if r.kit.waiting > 0 {
		if err := r.home.expect(ctx, r.home.size(r.kit.waiting), countSagas(saga.Running)); err != nil {
			return err
		}
	}
	return r.home.expect(ctx, r.home.books.events, r.kit.completed)
}
