package produce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace-go/millrace/internal/pause"
)

const adminPoll = 200 * time.Millisecond

// GrowTopic gives a topic this many partitions, and returns once each has a leader that answers.
func (p *Producer) GrowTopic(ctx context.Context, topic string, partitions int) error {
	admin := kadm.NewClient(p.client)
	grown, err := admin.UpdatePartitions(ctx, partitions, topic)
	if err == nil {
		err = grown.Error()
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return fmt.Errorf("grant this user Alter on the topic: %w", err)
	}
	if err != nil {
		return err
	}
	// The controller confirms partitions before the brokers serve them.
	for pause.For(ctx, adminPoll) {
		ends, err := admin.ListEndOffsets(ctx, topic)
		if err == nil && ends.Error() == nil && len(ends[topic]) >= partitions {
			return nil
		}
	}
	return ctx.Err()
}

// TopicGroups returns the consumer groups that have committed an offset of the topic, or subscribe to it.
func (p *Producer) TopicGroups(ctx context.Context, topic string) ([]string, error) {
	admin := kadm.NewClient(p.client)
	listed, err := admin.ListGroups(ctx)
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	reading := map[string]bool{}
	for group, offsets := range admin.FetchManyOffsets(ctx, listed.Groups()...) {
		if offsets.Err != nil && !errors.Is(offsets.Err, kerr.GroupIDNotFound) {
			return nil, fmt.Errorf("group %q: %w", group, offsets.Err)
		}
		if len(offsets.Fetched[topic]) > 0 {
			reading[group] = true
		}
	}
	described, err := admin.DescribeGroups(ctx, listed.Groups()...)
	if err != nil {
		return nil, err
	}
	for name, group := range described {
		if slices.Contains(group.JoinTopics(), topic) {
			reading[name] = true
		}
	}
	return slices.Sorted(maps.Keys(reading)), nil
}

// AwaitGroups returns once each group has committed all that the topic holds now. It
// reports each group's records to go as it waits.
func (p *Producer) AwaitGroups(ctx context.Context, topic string, groups []string, behind func(group string, records int64)) error {
	admin := kadm.NewClient(p.client)
	ends, err := admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return err
	}
	starts, err := admin.ListStartOffsets(ctx, topic)
	if err := errors.Join(err, starts.Error()); err != nil {
		return err
	}
	for _, group := range groups {
		var lag int64
		for {
			committed, err := admin.FetchOffsets(ctx, group)
			if ctx.Err() != nil {
				return fmt.Errorf("group %q has %d records to go: %w", group, lag, ctx.Err())
			}
			if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
				return fmt.Errorf("group %q: %w", group, err)
			}
			lag = 0
			for partition, end := range ends[topic] {
				at, _ := committed.Lookup(topic, partition)
				lag += max(end.Offset-max(at.At, starts[topic][partition].Offset), 0)
			}
			if lag == 0 {
				break
			}
			behind(group, lag)
			pause.For(ctx, adminPoll)
		}
	}
	return nil
}
