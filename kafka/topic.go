package kafka

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/millrace-go/millrace/internal/wire"
)

const defaultPartitions = 6

// Topic describes a topic to create. Only Name is required.
type Topic struct {
	Name string
	// Partitions is 6 if zero. It bounds how many instances can share a handler's work.
	Partitions int
	// Replicas is the brokers' default.replication.factor if zero.
	Replicas int
	// Settings are Kafka's own, such as "retention.ms".
	Settings map[string]string
}

// CreateTopic creates a topic, and reports whether it did. One that exists is left as it is,
// and needs no right to create topics. The error wraps outbox.ErrRefused if the topic is
// not valid or the brokers will not create it. After any other error, try again.
func (p *Publisher) CreateTopic(ctx context.Context, topic Topic) (created bool, err error) {
	if err := topic.check(); err != nil {
		return false, fmt.Errorf("kafka: create topic: %w: %w", wire.ErrRefused, err)
	}
	const brokersDefault = -1
	partitions, replicas := cmp.Or(topic.Partitions, defaultPartitions), cmp.Or(topic.Replicas, brokersDefault)
	created, err = p.producer.CreateTopic(ctx, topic.Name, int32(partitions), int16(replicas), topic.Settings)
	if err != nil {
		return false, fmt.Errorf("kafka: create topic %q: %w", topic.Name, err)
	}
	return created, nil
}

func (t Topic) check() error {
	if min(t.Partitions, t.Replicas) < 0 || max(t.Partitions, t.Replicas) > math.MaxInt16 {
		return fmt.Errorf("the Partitions and Replicas of %.300q must be from 0 to %d", t.Name, math.MaxInt16)
	}
	return wire.CheckTopic(t.Name)
}
