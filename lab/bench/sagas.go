package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

const (
	onDefaults = "Millrace's sagas on their defaults: the code of two sagas never shares a transaction. " +
		"Only Millrace's own work does: replies that lead to a command, and participants' leases."
	onShared = "Millrace's sagas, shared: ShareTransactions, and ParticipantConfig.Batch on its defaults. " +
		"Up to 50 sagas share a transaction, but each has its own to start in."
	onLocal = "Local steps: three, and OnEnd, each of which updates one row. The four share one transaction, which a hop through the broker starts."
)

var (
	ourSagas       = sagaSetup{}.kit("Millrace", onDefaults)
	ourSharedSagas = sagaSetup{share: true}.kit("Millrace, shared", onShared)

	ourLocalSagas       = sagaSetup{local: true}.kit("Millrace, local steps", onDefaults, onLocal)
	ourSharedLocalSagas = sagaSetup{local: true, share: true}.kit("Millrace, local steps, shared", onShared, onLocal)

	ourParallelSagas = sagaSetup{parallelCall: 100 * time.Millisecond}.kit("Millrace, parallel steps", onDefaults,
		"Parallel steps: the three are in an All, and each handler waits 100 ms before its statement.")
)

// sagaSetup is a way to set Millrace's sagas up.
type sagaSetup struct {
	share, local bool
	// parallelCall, unless it is zero, has the steps run side by side, and each wait that long.
	parallelCall time.Duration
}

func countSagas(status saga.Status) string {
	return `SELECT count(*) FROM sagas WHERE status = '` + string(status) + `'`
}

func stepCommand(topic string) saga.Command[order, saga.None] {
	return saga.Command[order, saga.None]{Name: "work", Topic: topic}
}

func (setup sagaSetup) kit(name string, settings ...string) sagaKit {
	k := sagaKit{
		name: name, settings: append(settings, ourOutbox.settings), sender: ourOutbox, completed: countSagas(saga.Completed),
		orchestrate: setup.orchestrate, participate: setup.participate,
	}
	if setup.local {
		k.localSteps = sagaSteps
	}
	return k
}

func (setup sagaSetup) define(s *service, topics []string) saga.Definition[order] {
	steps := make([]saga.Step[order], sagaSteps)
	same := func(o order) order { return o }
	for i := range steps {
		steps[i].Name = fmt.Sprint("step-", i+1)
		if setup.local {
			steps[i].Do = saga.Local(func(ctx context.Context, tx pgx.Tx, o *order) error {
				_, err := tx.Exec(ctx, countStep, o.Number)
				return err
			})
			continue
		}
		steps[i].Do = saga.Send(stepCommand(topics[i]), same)
		steps[i].Undo = saga.Send(saga.Command[order, saga.None]{Name: "undo", Topic: topics[i]}, same)
	}
	if setup.parallelCall > 0 {
		steps = []saga.Step[order]{{Name: "all", All: steps}}
	}
	return saga.Definition[order]{
		Name: "checkout", Version: 1, Steps: steps,
		OnEnd: func(ctx context.Context, tx pgx.Tx, o order, _ saga.Outcome) error { return s.work(ctx, tx, o) },
	}
}

func (s *service) orchestrator(d saga.Definition[order], share bool) (*saga.Orchestrator, error) {
	return saga.NewOrchestrator(s.pool, saga.OrchestratorConfig{
		Consumer: "orders", ReplyTopic: s.topic, Schema: s.name, ShareTransactions: share, Logger: s.log,
	}, d)
}

func (setup sagaSetup) orchestrate(ctx context.Context, s *service, topics []string) (sagaStarter, error) {
	d := setup.define(s, topics)
	o, err := s.orchestrator(d, setup.share)
	if err != nil {
		return nil, err
	}
	return s.inTransaction(func(ctx context.Context, tx pgx.Tx, id string, data order) error {
		_, err := d.Start(ctx, o, tx, id, data)
		return err
	}), s.serveSagas(ctx, o.Register)
}

func (setup sagaSetup) participate(ctx context.Context, s *service, _ string) error {
	cfg := saga.ParticipantConfig{Consumer: consumerName, Schema: s.name, Logger: s.log}
	if setup.share {
		cfg.Batch = &middleware.BatchConfig{}
	}
	p, err := saga.NewParticipant(s.pool, cfg, saga.Handle(stepCommand(s.topic), func(ctx context.Context, tx pgx.Tx, o order) error {
		if setup.parallelCall > 0 {
			pause.For(ctx, setup.parallelCall)
		}
		return s.work(ctx, tx, o)
	}))
	if err != nil {
		return err
	}
	return s.serveSagas(ctx, p.Register)
}

func (s *service) serveSagas(ctx context.Context, register func(*message.Router, message.Subscriber)) error {
	return s.serve(ctx, func(router *message.Router) error {
		sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: s.brokers, Group: s.topic, Logger: s.log})
		if err == nil {
			register(router, sub)
		}
		return err
	})
}

func (k sagaKit) besideWaiting(sagas int) sagaKit {
	k.name, k.waiting = k.name+" beside a million waiting for a signal", sagas
	orchestrate := k.orchestrate
	k.orchestrate = func(ctx context.Context, s *service, topics []string) (sagaStarter, error) {
		if err := s.loadWaiting(ctx, s.size(sagas)); err != nil {
			return nil, err
		}
		return orchestrate(ctx, s, topics)
	}
	return k
}

// loadWaiting starts one saga that awaits a signal, and copies its row. The timeouts are
// the orchestrator's to watch, and fall over the next month.
func (s *service) loadWaiting(ctx context.Context, sagas int) error {
	d := saga.Definition[order]{Name: "review", Version: 1, Steps: []saga.Step[order]{
		{Name: "review", Do: saga.Await[order](saga.Signal[bool]{Name: "reviewed"}, nil), Timeout: 24 * time.Hour},
	}}
	o, err := s.orchestrator(d, false)
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if first, err := d.Start(ctx, o, tx, "0", order{}); err != nil || !first {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO sagas (started_at, status_at, due_at, wake_at, version, id, name, status, watcher, state, extension, data)
			SELECT started_at, status_at, due_at + n * interval '2 seconds', wake_at + n * interval '2 seconds',
				version, lpad(n::text, 36, '0'), name, status, watcher, state, extension, data
			FROM sagas, generate_series(2, $1::int) n`, sagas)
		return err
	})
	if err != nil {
		return err
	}
	return s.settle(ctx, "sagas")
}
