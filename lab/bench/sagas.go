package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

var (
	ourSagas = millraceSagas("Millrace", "Millrace's sagas: orchestrator, participants and kafka.Subscriber on their defaults.", nil, 0)

	ourBatchedSagas = millraceSagas("Millrace with Batch",
		"With Batch: ShareTransactions, ParticipantConfig.Batch on its defaults, and each subscriber's Concurrency at 200.", &middleware.BatchConfig{}, 200)
)

func (k sagaKit) besideWaiting(sagas int) sagaKit {
	k.name, k.waiting = k.name+" beside a million waiting", sagas
	orchestrate := k.orchestrate
	k.orchestrate = func(ctx context.Context, s *service, topics []string) (sagaStarter, error) {
		if err := s.loadWaiting(ctx, topics, s.size(sagas)); err != nil {
			return nil, err
		}
		return orchestrate(ctx, s, topics)
	}
	return k
}

func countSagas(status saga.Status) string {
	return `SELECT count(*) FROM sagas WHERE status = '` + string(status) + `'`
}

func stepCommand(topic string) saga.Command[order, saga.None] {
	return saga.Command[order, saga.None]{Name: "work", Topic: topic}
}

func (s *service) orchestrator(topics []string, timeout time.Duration, share bool) (*saga.Orchestrator, saga.Definition[order], error) {
	d := saga.Definition[order]{
		Name: "checkout", Version: 1,
		OnEnd: func(ctx context.Context, tx pgx.Tx, o order, _ saga.Outcome) error { return s.work(ctx, tx, o) },
	}
	same := func(o order) order { return o }
	for i, topic := range topics {
		d.Steps = append(d.Steps, saga.Step[order]{
			Name: fmt.Sprint("step-", i+1), Timeout: timeout, Do: saga.Send(stepCommand(topic), same),
			Undo: saga.Send(saga.Command[order, saga.None]{Name: "undo", Topic: topic}, same),
		})
	}
	o, err := saga.NewOrchestrator(s.pool, saga.OrchestratorConfig{
		Consumer: "orders", ReplyTopic: s.topic, Schema: s.name, ShareTransactions: share, Logger: s.log,
	}, d)
	return o, d, err
}

func millraceSagas(name, settings string, batch *middleware.BatchConfig, concurrency int) sagaKit {
	serve := func(ctx context.Context, s *service, register func(*message.Router, message.Subscriber)) error {
		return s.serve(ctx, func(router *message.Router) error {
			sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: s.brokers, Group: s.topic, Concurrency: concurrency, Logger: s.log})
			if err == nil {
				register(router, sub)
			}
			return err
		})
	}
	return sagaKit{
		name: name, settings: []string{settings, ourOutbox.settings}, sender: ourOutbox, completed: countSagas(saga.Completed),
		orchestrate: func(ctx context.Context, s *service, topics []string) (sagaStarter, error) {
			o, d, err := s.orchestrator(topics, 0, batch != nil)
			if err != nil {
				return nil, err
			}
			return func(ctx context.Context, tx pgx.Tx, id string, data order) error {
				_, err := d.Start(ctx, o, tx, id, data)
				return err
			}, serve(ctx, s, o.Register)
		},
		participate: func(ctx context.Context, s *service, _ string) error {
			p, err := saga.NewParticipant(s.pool, saga.ParticipantConfig{Consumer: consumerName, Schema: s.name, Batch: batch, Logger: s.log},
				saga.Handle(stepCommand(s.topic), s.work))
			if err != nil {
				return err
			}
			return serve(ctx, s, p.Register)
		},
	}
}

// loadWaiting starts one saga whose command is never sent, and copies its row. The
// deadlines are the orchestrator's to watch, and fall over the next month.
func (s *service) loadWaiting(ctx context.Context, topics []string, sagas int) error {
	o, d, err := s.orchestrator(topics, 24*time.Hour, false)
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if first, err := d.Start(ctx, o, tx, "0", order{}); err != nil || !first {
			return err
		}
		_, unsent := tx.Exec(ctx, `DELETE FROM outbox`)
		_, err := tx.Exec(ctx, `INSERT INTO sagas (started_at, status_at, due_at, wake_at, version, id, name, status, watcher, state, data)
			SELECT started_at, status_at, due_at + n * interval '2 seconds', wake_at + n * interval '2 seconds',
				version, lpad(n::text, 36, '0'), name, status, watcher, state, data
			FROM sagas, generate_series(2, $1::int) n`, sagas)
		return errors.Join(unsent, err)
	})
	if err != nil {
		return err
	}
	return s.settle(ctx, "sagas")
}
