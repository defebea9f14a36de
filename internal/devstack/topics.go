package devstack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// CreateTopics creates those of the topics that do not exist, on any broker,
// and returns once each of their partitions has a leader that answers.
func CreateTopics(ctx context.Context, brokers []string, partitions int, topics ...string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return fmt.Errorf("create topics on %v: %w", brokers, err)
	}
	defer admin.Close()

	created, err := admin.CreateTopics(ctx, int32(partitions), -1, nil, topics...)
	if err != nil {
		return fmt.Errorf("create topics on %v: %w", brokers, err)
	}
	for _, topic := range created {
		if topic.Err != nil && !errors.Is(topic.Err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create topic %q: %w %s", topic.Topic, topic.Err, topic.ErrMessage)
		}
	}

	// Apache Kafka confirms a topic before its brokers know of it.
	_, err = backoff.Retry(ctx, func() (kadm.ListedOffsets, error) {
		offsets, err := admin.ListEndOffsets(ctx, topics...)
		return offsets, errors.Join(err, offsets.Error())
	}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond)))
	if err != nil {
		return fmt.Errorf("wait for topics %v: %w", topics, err)
	}
	return nil
}
