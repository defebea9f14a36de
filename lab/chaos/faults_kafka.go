//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace-go/millrace/internal/pause"
)

func (s *system) cutKafka(context.Context, fault) error {
	s.toKafka.Cut()
	return nil
}

func (s *system) stallKafka(ctx context.Context, f fault) error {
	defer s.toKafka.Stall()()
	pause.For(ctx, f.lasts)
	return nil
}

func (s *system) crashKafka(ctx context.Context, _ fault) error { return s.kafka.Crash(ctx) }

// outage outlasts the publisher's timeout and the lag at which a WAL slot is dropped.
func (s *system) outage(ctx context.Context, f fault) error {
	if err := s.kafka.Stop(ctx); err != nil {
		return err
	}
	pause.For(ctx, f.lasts)
	return s.kafka.Start(ctx)
}

func (s *system) grow(ctx context.Context, topic string) error {
	return s.until(ctx, func() error {
		grown, err := s.admin.CreatePartitions(ctx, 1, topic)
		return errors.Join(err, grown.Error())
	})
}

// addPartitions gives most keys a new partition while their old one still has events.
func (s *system) addPartitions(ctx context.Context, _ fault) error { return s.grow(ctx, growing) }

// addPartitionsInOrder follows the manual, so order must hold.
func (s *system) addPartitionsInOrder(ctx context.Context, _ fault) error {
	s.stop(syscall.SIGTERM, relays...)
	if err := s.until(ctx, func() error { return s.caughtUp(ctx, echo) }); err != nil {
		return err
	}
	if err := s.grow(ctx, echo); err != nil {
		return err
	}
	pause.For(ctx, time.Second) // the broker confirms partitions before it serves them
	return s.start(relays...)
}

func (s *system) resetOffsets(ctx context.Context, _ fault) error {
	s.stop(syscall.SIGKILL, consumers...)
	for _, topic := range topics {
		if topic == expressReplies {
			continue // its group is the orchestrator's, which is still running
		}
		// The broker refuses until the group's members have timed out.
		err := s.until(ctx, func() error {
			starts, err := s.admin.ListStartOffsets(ctx, topic)
			if err = errors.Join(err, starts.Error()); err != nil {
				return err
			}
			return s.admin.CommitAllOffsets(ctx, topic, starts.Offsets())
		})
		if err != nil {
			return err
		}
	}
	return s.start(consumers...)
}

func (s *system) configure(ctx context.Context, setting, value string, topics ...string) error {
	return s.until(ctx, func() error {
		altered, err := s.admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: setting, Value: &value}}, topics...)
		for _, topic := range altered {
			err = errors.Join(err, topic.Err)
		}
		return err
	})
}

func (s *system) limit(ctx context.Context, bytes int) error {
	return s.configure(ctx, "max.message.bytes", strconv.Itoa(bytes), single)
}

// staleLeader freezes the leader while the broker refuses large events. The other relay
// parks them and prunes the log, so the leader wakes knowing nothing of the keys that wait.
func (s *system) staleLeader(ctx context.Context, f fault) error {
	pause.For(ctx, f.lasts/4) // a leader with a backlog would meet a refusal itself
	leader, err := s.leader(ctx)
	if err != nil {
		return err
	}
	thaw := s.frozen(leader)
	err = s.limit(ctx, largeEvent/2)
	pause.For(ctx, f.lasts)
	thaw()
	pause.For(ctx, time.Second)
	return errors.Join(err, s.limit(ctx, 1<<20))
}

func (s *system) leader(ctx context.Context) (string, error) {
	var holder string
	if err := s.until(ctx, func() error {
		return s.db.QueryRow(ctx, `SELECT holder FROM millrace.outbox_lease WHERE expires_at > now()`).Scan(&holder)
	}); err != nil {
		return "", fmt.Errorf("find the leader: %w", err)
	}
	leader := relays[0]
	if strings.HasSuffix(holder, fmt.Sprint(" ", s.processes[relays[1]].cmd.Process.Pid)) {
		leader = relays[1]
	}
	return leader, nil
}
