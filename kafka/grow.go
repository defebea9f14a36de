package kafka

import (
	"context"
	"fmt"
)

// GrowTopic adds partitions to a topic until it has this many. Relays keep keys where they
// are; see outbox.Store.MoveKeys, or the command "millrace topics grow", which does it all.
func (p *Publisher) GrowTopic(ctx context.Context, topic string, partitions int) error {
	if err := p.producer.GrowTopic(ctx, topic, partitions); err != nil {
		return fmt.Errorf("kafka: add partitions to topic %q: %w", topic, err)
	}
	return nil
}

// TopicGroups returns the consumer groups that read a topic, among those that this user may describe.
func (p *Publisher) TopicGroups(ctx context.Context, topic string) ([]string, error) {
	groups, err := p.producer.TopicGroups(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("kafka: find the groups of topic %q: %w", topic, err)
	}
	return groups, nil
}

// AwaitGroups returns once the groups have committed all that the topic holds now, as
// outbox.KeyMove.Drain needs. While it waits it calls behind, unless that is nil.
func (p *Publisher) AwaitGroups(ctx context.Context, topic string, groups []string, behind func(group string, records int64)) error {
	if behind == nil {
		behind = func(string, int64) {}
	}
	if err := p.producer.AwaitGroups(ctx, topic, groups, behind); err != nil {
		return fmt.Errorf("kafka: wait for the consumers of topic %q: %w", topic, err)
	}
	return nil
}
