//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/devstack"
)

const partitions = 6

func (s *system) startKafka(ctx context.Context) (err error) {
	// The brokers never run long enough to repay the optimizing compiler.
	if err := os.Setenv("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"); err != nil {
		return err
	}
	var configs []devstack.ApacheKafkaConfig
	for range s.brokers {
		p, err := s.proxy("")
		if err != nil {
			return err
		}
		s.toKafka = append(s.toKafka, p)
		configs = append(configs, devstack.ApacheKafkaConfig{Settings: map[string]string{
			"advertised.listeners": "PLAINTEXT://" + p.Address(),
			// A broker that has crashed waits out its own session before it starts again.
			"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500",
		}})
	}
	s.kafka, err = devstack.StartApacheKafkaCluster(ctx, configs...)
	if err != nil {
		return err
	}
	for i, k := range s.kafka {
		s.closers = append(s.closers, k.Close)
		s.toKafka[i].Retarget(k.Brokers[0])
	}
	s.admin, err = kadm.NewOptClient(kgo.SeedBrokers(s.kafkaAddresses()...), kgo.MetadataMinAge(100*time.Millisecond))
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.admin.Close)
	return s.createTopics(ctx)
}

func (s *system) kafkaAddresses() (addresses []string) {
	for _, p := range s.toKafka {
		addresses = append(addresses, p.Address())
	}
	return addresses
}

func (s *system) createTopics(ctx context.Context) error {
	// A topic is refused until the controller has let enough brokers in.
	err := s.until(ctx, func() error { return devstack.CreateTopics(ctx, s.kafkaAddresses(), partitions, topics...) })
	if err != nil {
		return err
	}
	if s.brokers > 1 {
		var assignment kadm.AlterPartitionAssignmentsReq
		assignment.Assign(patchy, 0, []int32{2, 3})
		if err := s.until(ctx, func() error { return s.assign(ctx, assignment) }); err != nil {
			return err
		}
	}
	return errors.Join(
		s.configure(ctx, "cleanup.policy", "compact", state),
		// The checker needs to know when each reply reached the broker.
		s.configure(ctx, "message.timestamp.type", "LogAppendTime", replyTopics...))
}

func (s *system) assign(ctx context.Context, assignment kadm.AlterPartitionAssignmentsReq) error {
	assigned, err := s.admin.AlterPartitionAssignments(ctx, assignment)
	return errors.Join(err, assigned.Error())
}

// inSync waits for every replica, so that the next fault starts from a whole cluster.
func (s *system) inSync(ctx context.Context) error {
	return s.until(ctx, func() error {
		details, err := s.admin.ListTopics(ctx, topics...)
		details.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("partition %d of %s has %d replicas in sync", p.Partition, p.Topic, len(p.ISR))
			}
		})
		return err
	})
}

// lastValues returns the id in each key's last record of the compacted topic, which is the one that Kafka would keep.
func (s *system) lastValues(ctx context.Context) (map[int64]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	ends, err := s.admin.ListEndOffsets(ctx, state)
	if err = errors.Join(err, ends.Error()); err != nil {
		return nil, err
	}
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	client, err := kgo.NewClient(kgo.SeedBrokers(s.kafkaAddresses()...), kgo.ConsumeTopics(state),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	last := map[int64]int64{}
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read the compacted topic: %w", err)
		}
		for record := range fetches.RecordsAll() {
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
			if record.Attrs.IsControl() {
				continue
			}
			var p payload
			if err := json.Unmarshal(record.Value, &p); err != nil {
				return nil, err
			}
			last[int64(p.Key)] = p.ID
		}
	}
	return last, nil
}
