package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/outbox"
)

// sender is an outbox and its relay: ours or a baseline.
type sender struct {
	settings string
	table    string
	// create is nil if the migrations have made the table.
	create func(ctx context.Context, t *trial) error
	add    func(ctx context.Context, t *trial, tx pgx.Tx, events ...event) error
	addStd func(ctx context.Context, t *trial, tx *sql.Tx, e event) error
	// start runs the relay until the trial ends.
	start func(ctx context.Context, t *trial) error
}

func (s sender) prepare(ctx context.Context, t *trial) error {
	if s.create == nil {
		return nil
	}
	return s.create(ctx, t)
}

// backlog commits the whole workload, with no relay running.
func (s sender) backlog(ctx context.Context, t *trial, shape shape) (*workload, error) {
	w, err := t.workload(ctx, shape)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(ctx, t); err != nil {
		return nil, err
	}
	err = w.chunks(0, w.events, func(events []event) error {
		return pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error { return s.add(ctx, t, tx, events...) })
	})
	if err != nil {
		return nil, err
	}
	return w, t.settle(ctx, s.table)
}

var (
	ourOutbox = millraceOutbox("Relay: outbox.Relay and kafka.Publisher on their defaults.", 0, newPublisher)

	ourOutboxOnSarama = millraceOutbox("Relay through watermill-kafka: outbox.Relay and wmkafka's publisher on their defaults.", 0,
		func(t *trial) (message.Publisher, error) {
			return wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: t.brokers, Logger: t.log})
		})
)

func newPublisher(t *trial) (message.Publisher, error) {
	return kafka.NewPublisher(kafka.PublisherConfig{Brokers: t.brokers, Logger: t.log})
}

func millraceOutbox(settings string, retention time.Duration, newPublisher func(*trial) (message.Publisher, error)) sender {
	return sender{
		settings: settings,
		table:    "outbox",
		add: func(ctx context.Context, t *trial, tx pgx.Tx, events ...event) error {
			return addEvents(ctx, t, tx, events...)
		},
		addStd: func(ctx context.Context, t *trial, tx *sql.Tx, e event) error {
			return addEvents(ctx, t, outbox.SQL(tx), e)
		},
		start: func(ctx context.Context, t *trial) error {
			publisher, err := newPublisher(t)
			if err != nil {
				return err
			}
			t.cleanup(publisher.Close)
			relay, err := outbox.NewRelay(t.pool, publisher, outbox.RelayConfig{Schema: t.name, Retention: retention, Logger: t.log})
			if err != nil {
				return err
			}
			t.background(ctx, relay.Run)
			return nil
		},
	}
}

func addEvents(ctx context.Context, t *trial, tx outbox.Tx, events ...event) error {
	converted := make([]outbox.Event, len(events))
	for i, e := range events {
		converted[i] = outbox.Event{ID: e.id, Topic: e.topic, Key: e.key, Payload: e.payload, Headers: e.headers}
	}
	return outbox.Writer{Schema: t.name}.Add(ctx, tx, converted...)
}
