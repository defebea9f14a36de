package wire

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Leader is what a relay, for one term as leader, offers to a publisher that knows about partitions.
type Leader interface {
	// OutboxID is the same for all relays of one outbox, and differs between outboxes.
	OutboxID() string
	// ConfirmLease fails unless the relay still leads.
	ConfirmLease(ctx context.Context) error
	// KeyPartitions returns how many of a topic's partitions take keys. It fails with a
	// [WaitError] while the topic's keys are about to move, and with [ErrFewerPartitions].
	// countedAt is when a broker last said that the topic has so many partitions, or zero.
	KeyPartitions(ctx context.Context, topic string, partitions int, countedAt time.Time) (int, error)
	// Waiting reports that the relay has set events aside for a partition. More are to
	// join them, and not to be tried.
	Waiting(Partition) bool
}

// ErrFewerPartitions means that a publisher's count is below the one that the relay has stored.
// The relay accepts the lower count once brokers have gone on giving it for some time.
var ErrFewerPartitions = errors.New("the topic seems to have lost partitions")

// Partition is one partition of a topic.
type Partition struct {
	Topic string
	// Index is [UnknownPartition] for records that could not be given a partition.
	Index int32
}

// UnknownPartition is a [Partition.Index].
const UnknownPartition = -1

// WaitError says that a record's partition takes nothing at present, although the
// cluster answers. The record may have arrived.
type WaitError struct {
	Partition Partition
	Cause     error
}

func (e *WaitError) Error() string {
	if e.Partition.Index == UnknownPartition {
		return fmt.Sprintf("waiting for topic %q: %v", e.Partition.Topic, e.Cause)
	}
	return fmt.Sprintf("waiting for partition %d of topic %q: %v", e.Partition.Index, e.Partition.Topic, e.Cause)
}

func (e *WaitError) Unwrap() error { return e.Cause }

type (
	leaderKey  struct{}
	catchUpKey struct{}
)

// WithLeader marks the calls of a relay. They return a [WaitError] for the records of a
// partition in trouble, so that other partitions do not wait for it.
func WithLeader(ctx context.Context, leader Leader) context.Context {
	return context.WithValue(ctx, leaderKey{}, leader)
}

// LeaderOf returns nil outside a relay.
func LeaderOf(ctx context.Context) Leader {
	leader, _ := ctx.Value(leaderKey{}).(Leader)
	return leader
}

// WithCatchUp marks a relay's call for one partition that it has been waiting for. The call
// takes its time, and returns a [WaitError] for records that belong to another partition.
func WithCatchUp(ctx context.Context, partition Partition) context.Context {
	return context.WithValue(ctx, catchUpKey{}, partition)
}

// CatchUpOf returns the partition that was given to [WithCatchUp].
func CatchUpOf(ctx context.Context) (Partition, bool) {
	partition, ok := ctx.Value(catchUpKey{}).(Partition)
	return partition, ok
}
