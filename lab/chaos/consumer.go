//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

var (
	retries = inbox.Policy{MinBackoff: 500 * time.Millisecond, MaxBackoff: time.Second}
	// fragileRetries are spent in under 7 seconds, which an outage of the dependency outlasts.
	fragileRetries = inbox.Policy{MinBackoff: retries.MinBackoff, MaxBackoff: retries.MaxBackoff, MaxAttempts: 7}
	errFirstTime   = errors.New("failed on purpose")
)

// consume runs every handler, the orchestrator of checkouts and trips, and the participants.
func (p part) consume(ctx context.Context, pool *pgxpool.Pool) error {
	subs := map[string]message.Subscriber{}
	for _, topic := range []string{bulk, single, echo, growing, fragile, patchy, state, commands, tripCommands, replies, mirror} {
		sub, err := p.subscriber(topic)
		if err != nil {
			return err
		}
		subs[topic] = sub
	}
	once, err := middleware.New(pool, middleware.Config{Consumer: "chaos", Inbox: retries})
	if err != nil {
		return err
	}
	calling, err := middleware.New(pool, middleware.Config{Consumer: "chaos", Inbox: fragileRetries})
	if err != nil {
		return err
	}
	orchestrator, err := saga.NewOrchestrator(pool, checkout.config, checkout.definition, trip)
	if err != nil {
		return err
	}
	participant, err := saga.NewParticipant(pool, saga.ParticipantConfig{Consumer: "chaos", Inbox: retries, Batch: &middleware.BatchConfig{}},
		action("reserve"), undo(command("release")), action("charge"), undo(command("refund")))
	if err != nil {
		return err
	}
	agent, err := saga.NewParticipant(pool, saga.ParticipantConfig{Consumer: "chaos", Inbox: retries}, tripHandlers()...)
	if err != nil {
		return err
	}

	router := message.NewDefaultRouter(watermill.NewSlogLogger(slog.Default()))
	orchestrator.Register(router, subs[replies])
	participant.Register(router, subs[commands])
	agent.Register(router, subs[tripCommands])
	for _, topic := range []string{bulk, growing, echo, patchy, state} {
		router.AddConsumerHandler(topic, topic, once.Subscriber(subs[topic]), once.HandleBatch(middleware.BatchConfig{Workers: 2},
			func(ctx context.Context, tx pgx.Tx, msgs []*message.Message) error {
				_, err := takeEffect(ctx, tx, topic, 2003, msgs...)
				return err
			}))
	}
	router.AddConsumerHandler(single, single, once.Subscriber(subs[single]), once.Handle(
		func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			changed, err := takeEffect(ctx, tx, single, 23, msg)
			if err != nil {
				return err
			}
			return addEvents(ctx, tx, echo, changed[0]-keys[single].from+keys[echo].from, 1, "")
		}))
	router.AddConsumerHandler(mirror, single, once.SubscriberFor(mirror, subs[mirror]), once.HandleBatch(middleware.BatchConfig{Workers: 1}, copyEvents))
	router.AddConsumerHandler(fragile, fragile, calling.Subscriber(subs[fragile]), calling.Handle(p.callAroundWrite))
	return router.Run(ctx)
}

// orchestrate runs the express sagas, and nothing else.
func (p part) orchestrate(ctx context.Context, pool *pgxpool.Pool) error {
	sub, err := p.subscriber(expressReplies)
	if err != nil {
		return err
	}
	orchestrator, err := saga.NewOrchestrator(pool, express.config, express.definition)
	if err != nil {
		return err
	}
	router := message.NewDefaultRouter(watermill.NewSlogLogger(slog.Default()))
	orchestrator.Register(router, sub)
	return router.Run(ctx)
}

func (p part) subscriber(topic string) (*kafka.Subscriber, error) {
	cfg := kafka.SubscriberConfig{Brokers: p.Brokers, Group: topic, Concurrency: 1000, SessionTimeout: sessionTimeout, DrainTimeout: time.Second}
	if topic == single {
		cfg.Concurrency = 8
	}
	return kafka.NewSubscriber(cfg)
}

func (p part) callAroundWrite(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	if err := p.callDependency(ctx, millrace.Key(msg), beforeWrite); err != nil {
		return err
	}
	if _, err := takeEffect(ctx, tx, fragile, 2003, msg); err != nil {
		return err
	}
	return p.callDependency(ctx, millrace.Key(msg), afterWrite)
}

// takeEffect records the messages and returns their keys. One event in failEvery
// fails its first attempt after writing, so that its key waits in the inbox.
func takeEffect(ctx context.Context, tx pgx.Tx, topic string, failEvery int64, msgs ...*message.Message) (changed []int, failure error) {
	var ids []int64
	var times []time.Time
	for _, msg := range msgs {
		var p payload
		if err := json.Unmarshal(msg.Payload, &p); err != nil {
			return nil, err
		}
		changed, ids, times = append(changed, p.Key), append(ids, p.ID), append(times, p.At)
		if p.ID%failEvery == 0 && middleware.Attempt(msg.Context()) == 1 {
			failure = errFirstTime
		}
	}
	if _, err := tx.Exec(ctx, `SELECT take_effect($1, $2, $3, $4)`, topic, changed, ids, times); err != nil {
		return nil, err
	}
	return changed, failure
}
