//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func (s *system) cutKafka(context.Context, fault) error {
	for _, p := range s.toKafka {
		p.Cut()
	}
	return nil
}

func (s *system) stallKafka(ctx context.Context, f fault) error {
	for _, p := range s.toKafka {
		defer p.Stall()()
	}
	pause.For(ctx, f.lasts)
	return nil
}

// crashKafka takes the brokers in turn, from the last. The first is also the controller.
func (s *system) crashKafka(ctx context.Context, _ fault) error {
	s.crashes++
	if err := s.kafka[len(s.kafka)-1-(s.crashes-1)%len(s.kafka)].Crash(ctx); err != nil {
		return err
	}
	return s.inSync(ctx)
}

// outage outlasts the publisher's timeout and the lag at which a WAL slot is dropped.
func (s *system) outage(ctx context.Context, f fault) error {
	// A broker needs the controller to stop cleanly.
	for _, k := range slices.Backward(s.kafka) {
		if err := k.Stop(ctx); err != nil {
			return err
		}
	}
	pause.For(ctx, f.lasts)
	var starting errgroup.Group
	for _, k := range s.kafka {
		starting.Go(func() error { return k.Start(ctx) })
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	return s.inSync(ctx)
}

func (s *system) grow(ctx context.Context, topic string) error {
	return s.until(ctx, func() error {
		grown, err := s.admin.CreatePartitions(ctx, 1, topic)
		return errors.Join(err, grown.Error())
	})
}

// addPartitions goes around the relay, which must keep the keys where they are.
func (s *system) addPartitions(ctx context.Context, _ fault) error { return s.grow(ctx, growing) }

// addPartitionsInOrder moves the keys as "millrace topics grow" does, while everything runs.
func (s *system) addPartitionsInOrder(ctx context.Context, _ fault) error {
	store, err := outbox.NewStore(s.db, "")
	if err != nil {
		return err
	}
	brokers, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: s.kafkaAddresses(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer brokers.Close()
	return s.until(ctx, func() error {
		topic, err := brokers.DescribeTopic(ctx, echo)
		if err = errors.Join(err, topic.Err); err != nil {
			return err
		}
		return store.MoveKeys(ctx, outbox.KeyMove{
			Topic: echo, From: topic.Partitions, To: topic.Partitions + 1, MaxHold: 30 * time.Second,
			Prepare: func(ctx context.Context) error { return brokers.GrowTopic(ctx, echo, topic.Partitions+1) },
			Drain:   func(ctx context.Context) error { return brokers.AwaitGroups(ctx, echo, []string{echo}, nil) },
		})
	})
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
