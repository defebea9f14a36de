package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

var brokerBackoff = pause.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}

// createTopics waits out an outage of the brokers. It returns nil if ctx ends first.
func (s *Of[T]) createTopics(ctx context.Context) error {
	for _, topic := range s.cfg.Topics {
		err := s.askBrokers(ctx, func() error {
			created, err := s.kafka.CreateTopic(ctx, topic)
			if created {
				s.cfg.Logger.Info("topic was created", "topic", topic.Name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// nameMissingTopics logs each topic that a handler consumes and that does not exist. It is no
// error, since the topic's producer may be deployed next, and the handler then finds it.
func (s *Of[T]) nameMissingTopics(ctx context.Context) {
	if s.kafka == nil {
		return
	}
	for _, topic := range s.subscribers.topics() {
		declared := slices.ContainsFunc(s.cfg.Topics, func(t kafka.Topic) bool { return t.Name == topic })
		if declared {
			continue
		}
		_ = s.askBrokers(ctx, func() error { // describing is never refused
			info, err := s.kafka.DescribeTopic(ctx, topic)
			if info.Missing {
				s.cfg.Logger.Warn("topic does not exist, and its handlers wait for it: create it, or list it in Config.Topics", "topic", topic)
			}
			return err
		})
	}
}

// askBrokers calls ask until the brokers have answered or ctx has ended.
func (s *Of[T]) askBrokers(ctx context.Context, ask func() error) error {
	for failures := 1; ctx.Err() == nil; failures++ {
		err := ask()
		if err == nil || errors.Is(err, outbox.ErrRefused) {
			return err
		}
		if ctx.Err() == nil {
			s.cfg.Logger.Warn("service is waiting for Kafka", "error", err)
		}
		pause.For(ctx, brokerBackoff.After(failures))
	}
	return nil
}
