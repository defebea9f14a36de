//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/lab/chaos/check"
)

var replyTopics = []string{replies, expressReplies}

// replyTimes returns when the broker first had an answer to each command. It goes by
// the documented wire format. A reply that says its command came too late is no answer.
func (s *system) replyTimes(ctx context.Context) (map[check.Step]time.Time, error) {
	steps := map[string]check.Step{} // by token
	err := s.readTopics(ctx, []string{commands, tripCommands}, func(_ *kgo.Record, headers map[string]string) {
		id, _ := strconv.ParseInt(headers["saga_id"], 10, 64) // every saga's id is a number
		steps[headers["saga_token"]] = check.Step{Saga: id, Name: headers[millrace.MetaType]}
	})
	if err != nil {
		return nil, err
	}
	times := map[check.Step]time.Time{}
	err = s.readTopics(ctx, replyTopics, func(r *kgo.Record, headers map[string]string) {
		step, known := steps[headers["saga_token"]]
		outcome := headers["saga_outcome"]
		if _, answered := times[step]; known && !answered && (outcome == "ok" || outcome == "rejected") {
			times[step] = r.Timestamp
		}
	})
	return times, err
}

// readTopics calls each for every record that the topics have now.
func (s *system) readTopics(ctx context.Context, names []string, each func(r *kgo.Record, headers map[string]string)) error {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	ends, err := s.admin.ListEndOffsets(ctx, names...)
	if err = errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("read %v: %w", names, err)
	}
	var left int64
	ends.Each(func(end kadm.ListedOffset) { left += end.Offset })

	client, err := kgo.NewClient(kgo.SeedBrokers(s.kafkaAddresses()...), kgo.ConsumeTopics(names...))
	if err != nil {
		return err
	}
	defer client.Close()
	for left > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %v: %w", names, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset >= ends[r.Topic][r.Partition].Offset {
				continue
			}
			headers := map[string]string{}
			for _, h := range r.Headers {
				headers[h.Key] = string(h.Value)
			}
			each(r, headers)
			left--
		}
	}
	return nil
}
