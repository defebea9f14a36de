package wmkafka

import (
	"context"
	"reflect"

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
