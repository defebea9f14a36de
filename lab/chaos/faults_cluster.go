//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/lab/chaos/proxy"
)

// changeLeaders makes another replica the preferred one of each partition, and has it elected.
func (s *system) changeLeaders(ctx context.Context, _ fault) error {
	var before kadm.TopicDetails
	err := s.until(ctx, func() (err error) {
		before, err = s.admin.ListTopics(ctx, topics...)
		if err != nil {
			return err
		}
		var assignment kadm.AlterPartitionAssignmentsReq
		before.EachPartition(func(p kadm.PartitionDetail) {
			next := slices.Index(p.Replicas, p.Leader) + 1
			assignment.Assign(p.Topic, p.Partition, slices.Concat(p.Replicas[next:], p.Replicas[:next]))
		})
		return s.assign(ctx, assignment)
	})
	if err != nil {
		return err
	}
	return s.until(ctx, func() error {
		if _, err := s.admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, before.TopicsSet()); err != nil {
			return err
		}
		after, err := s.admin.ListTopics(ctx, bulk)
		if err == nil && after[bulk].Partitions[0].Leader == before[bulk].Partitions[0].Leader {
			return errors.New("the leader has not changed")
		}
		return err
	})
}

// partitionDown stops the last broker for a minute, which leaves only the first partition of
// patchy with too few replicas. Its other partitions, and other topics, must carry on.
func (s *system) partitionDown(ctx context.Context, f fault) error {
	last := s.kafka[len(s.kafka)-1]
	if err := last.Stop(ctx); err != nil {
		return err
	}
	back := time.Now().Add(time.Duration(s.stretch) * time.Minute)
	healthy := []keyRange{keys[bulk].first(50), keys[state]}
	partitioner := kgo.StickyKeyPartitioner(nil).ForTopic(patchy)
	for key := keys[patchy].from; key < keys[patchy].to; key++ {
		if partitioner.Partition(&kgo.Record{Key: []byte(strconv.Itoa(key))}, partitions) != 0 {
			healthy = append(healthy, keyRange{patchy, key, key + 1})
		}
	}
	err := errors.Join(s.write(ctx, 1, keys[patchy]), s.watch(ctx, f, 1, healthy...))
	pause.For(ctx, time.Until(back))
	err = errors.Join(err, s.watch(ctx, f, 1, healthy...), s.until(ctx, func() error {
		var waiting int
		err := s.db.QueryRow(ctx, `SELECT count(*) FROM millrace.outbox_pending WHERE topic = $1 AND parked`, patchy).Scan(&waiting)
		if err == nil && waiting == 0 {
			return errors.New("no event waits for the partition, so it may not be down")
		}
		return err
	}))
	return errors.Join(err, last.Start(ctx), s.inSync(ctx))
}

// lateBatch freezes the leader while its batch for the compacted topic is on its way. The
// batch reaches the broker after the other relay has sent a newer value of the same key.
func (s *system) lateBatch(ctx context.Context, _ fault) error {
	key := lateKeys.after(s.lateBatches % lateKeys.count()).first(1)
	s.lateBatches++
	var delay *proxy.Delay
	err := pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
		if err := addEvents(ctx, tx, state, key.from, 1, ""); err != nil {
			return err
		}
		var id string
		err := tx.QueryRow(ctx, `SELECT id::text FROM written WHERE key = $1 ORDER BY turn DESC LIMIT 1`, key.from).Scan(&id)
		delay = proxy.DelayRequest([]byte(id), s.toKafka...)
		return err
	})
	release := sync.OnceFunc(func() {
		if delay != nil {
			delay.Release()
		}
	})
	defer release()
	if err != nil {
		return errMissed // another fault has the database
	}
	leader, err := s.leader(ctx)
	if err != nil {
		return err
	}
	select {
	case <-delay.Caught:
	case <-time.After(s.patience / 4):
		return errMissed
	}
	defer s.frozen(leader)()

	if err := s.write(ctx, 1, key); err != nil {
		return err
	}
	err = s.until(ctx, func() error {
		var pending int
		err := s.db.QueryRow(ctx, `SELECT count(*) FROM millrace.outbox_pending WHERE topic = $1 AND key = $2`, state, strconv.Itoa(key.from)).Scan(&pending)
		if err == nil && pending > 0 {
			return fmt.Errorf("the other relay has not sent key %d", key.from)
		}
		return err
	})
	release()
	pause.For(ctx, 500*time.Millisecond) // for the broker to read the batch before its client wakes and hangs up
	return err
}
