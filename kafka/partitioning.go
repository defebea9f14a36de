package kafka

import (
	"cmp"
	"context"
	"hash/fnv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace/internal/wire"
)

// Partitioning says which partition a key goes to. All producers of a topic must
// agree on it, or one key's events land in two partitions and lose their order.
//
// A relay stores its publisher's Partitioning with the schema. The zero value
// is the stored one under a relay, and otherwise JavaPartitioning.
type Partitioning int

const (
	// SaramaPartitioning hashes keys with FNV-1a, as sarama and watermill-kafka do
	// by default.
	SaramaPartitioning Partitioning = iota + 1
	// JavaPartitioning hashes keys with murmur2, as the Java client, Kafka Streams
	// and Kafka Connect do.
	JavaPartitioning
)

var partitionerNames = map[Partitioning]string{0: "", SaramaPartitioning: wire.SaramaPartitioner, JavaPartitioning: wire.JavaPartitioner}

// These are for keyed records only. For those they keep no state, so all topics
// and goroutines can share them.
var (
	javaPartitioner   = kgo.StickyKeyPartitioner(nil).ForTopic("")
	saramaPartitioner = kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(fnv1a)).ForTopic("")
)

// Partitioner returns "java" or "sarama" for a relay to store, or "" if Partitioning was not set.
func (p *Publisher) Partitioner() string { return p.partitioner }

func (p *Publisher) partitionerFor(ctx context.Context) kgo.TopicPartitioner {
	if cmp.Or(p.partitioner, wire.PartitionerOf(ctx)) == wire.SaramaPartitioner {
		return saramaPartitioner
	}
	return javaPartitioner
}

func fnv1a(key []byte) uint32 {
	h := fnv.New32a()
	_, _ = h.Write(key) // A hash never fails to write.
	return h.Sum32()
}
