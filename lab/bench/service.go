package main

import (
	"context"
	"errors"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
)

// keptSagas names the schema and the reply topic of an orchestrator whose sagas
// take long to load. Both outlive a trial.
const keptSagas = "kept_sagas"

// service is one of several in a trial. It has its own schema, pool and outbox, and
// reads one topic.
type service struct {
	*trial
	books *accounts
	topic string
}

func (t *trial) service(ctx context.Context, name string, w *workload, topic string, out sender) (_ *service, err error) {
	own := &trial{stack: t.stack, name: name, log: t.log, brokers: t.brokers, fail: t.fail}
	t.cleanup(func() (err error) {
		for _, cleanup := range slices.Backward(own.cleanups) {
			err = errors.Join(err, cleanup())
		}
		return err
	})
	if name == keptSagas {
		err = own.reopen(ctx, w.partitions)
	} else {
		err = own.open(ctx)
	}
	if err == nil {
		err = out.prepare(ctx, own)
	}
	if err != nil {
		return nil, err
	}
	share := *w
	share.topicNames, share.topics = []string{topic}, 1
	a, err := own.accounts(ctx, &share)
	return &service{trial: own, books: a, topic: topic}, err
}

// reopen is open for the kept schema, of which only the waiting sagas stay.
func (t *trial) reopen(ctx context.Context, partitions int) (err error) {
	if !slices.Contains(t.stack.kept, t.name) {
		t.stack.kept = append(t.stack.kept, t.name)
	}
	if err := millrace.Migrate(ctx, t.stack.admin, millrace.MigrateConfig{Schema: t.name}); err != nil {
		return err
	}
	if t.pool, err = t.connect(ctx, t.stack.postgres.URL); err != nil {
		return err
	}
	return errors.Join(devstack.CreateTopics(ctx, t.brokers, partitions, t.name),
		t.exec(ctx, `DROP TABLE IF EXISTS accounts; TRUNCATE processed_events; DELETE FROM sagas WHERE status = 'completed'`))
}

// serve runs a router until the trial ends.
func (s *service) serve(ctx context.Context, route func(*message.Router) error) error {
	c := consumer{route: func(_ context.Context, _ *trial, _ *pgxpool.Pool, router *message.Router, _ *accounts) error {
		return route(router)
	}}
	return c.start(ctx, s.trial, s.pool, s.books)
}

// work is the business of every step.
func (s *service) work(ctx context.Context, tx pgx.Tx, o order) error {
	if _, err := tx.Exec(ctx, credit, s.books.accounts[o.Number], o.Number); err != nil {
		return err
	}
	s.books.count(int32(o.Number))
	return nil
}
