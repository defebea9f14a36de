package wmkafka

import (
	"context"
	"reflect"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace-go/millrace/internal/wire"
)

// partitionerName returns the name under which a relay stores a partitioner with its
// schema, or "" for one that other publishers could not follow.
func partitionerName(partitioner sarama.PartitionerConstructor) string {
	switch reflect.ValueOf(partitioner).Pointer() {
	case reflect.ValueOf(sarama.NewHashPartitioner).Pointer():
		return wire.SaramaPartitioner
	case reflect.ValueOf(sarama.NewMurmur2Partitioner).Pointer():
		return wire.JavaPartitioner
	}
	return ""
}

// schemaPartitioner hashes keys as the Java client does, unless a message's context
// says that the relay's schema has sarama's way.
type schemaPartitioner struct {
	sarama.Partitioner
	fnv sarama.Partitioner
}

func newSchemaPartitioner(topic string) sarama.Partitioner {
	return schemaPartitioner{sarama.NewMurmur2Partitioner(topic), sarama.NewHashPartitioner(topic)}
}

func (p schemaPartitioner) Partition(msg *sarama.ProducerMessage, partitions int32) (int32, error) {
	if wire.PartitionerOf(contextOf(msg)) == wire.SaramaPartitioner {
		return p.fnv.Partition(msg, partitions)
	}
	return p.Partitioner.Partition(msg, partitions)
}

// MessageRequiresConsistency lets a message without a key avoid a partition that is down.
func (schemaPartitioner) MessageRequiresConsistency(msg *sarama.ProducerMessage) bool {
	return msg.Key != nil
}

// contextOf returns what the marshaler put in a message's Metadata.
func contextOf(msg *sarama.ProducerMessage) context.Context {
	if ctx, ok := msg.Metadata.(context.Context); ok {
		return ctx
	}
	return context.Background()
}

const (
	// metadataRefresh is how soon a publisher hears of added partitions. A relay waits for that once keys have moved.
	metadataRefresh = 10 * time.Second
	// sarama does not say when it counted a topic's partitions. assumedCountAge allows for many refreshes that failed.
	assumedCountAge = 5 * time.Minute
)

// layoutPartitioner keeps a relay's keys on the partitions that they had before more were added.
type layoutPartitioner struct{ sarama.Partitioner }

func withKeyLayout(inner sarama.PartitionerConstructor) sarama.PartitionerConstructor {
	return func(topic string) sarama.Partitioner { return layoutPartitioner{inner(topic)} }
}

func (p layoutPartitioner) Partition(msg *sarama.ProducerMessage, partitions int32) (int32, error) {
	ctx := contextOf(msg)
	leader := wire.LeaderOf(ctx)
	if leader == nil || msg.Key == nil || !p.MessageRequiresConsistency(msg) {
		return p.Partitioner.Partition(msg, partitions)
	}
	withKeys, err := leader.KeyPartitions(ctx, msg.Topic, int(partitions), time.Now().Add(-assumedCountAge))
	if err != nil {
		return 0, err
	}
	return p.Partitioner.Partition(msg, int32(withKeys))
}

func (p layoutPartitioner) MessageRequiresConsistency(msg *sarama.ProducerMessage) bool {
	if dynamic, ok := p.Partitioner.(sarama.DynamicConsistencyPartitioner); ok {
		return dynamic.MessageRequiresConsistency(msg)
	}
	return p.RequiresConsistency()
}
