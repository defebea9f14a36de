package kafka

import (
	"fmt"
	"hash/fnv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Partitioning says which partition a key goes to. All producers of a topic must
// agree on it, or one key's events land in two partitions and lose their order.
type Partitioning int

const (
	// JavaPartitioning hashes keys with murmur2, as the Java client, Kafka Streams
	// and Kafka Connect do.
	JavaPartitioning Partitioning = iota
	// SaramaPartitioning hashes keys with FNV-1a, as sarama and watermill-kafka do
	// by default.
	SaramaPartitioning
)

// partitioner returns a partitioner for keyed records only. For those it keeps
// no state, so all topics and goroutines can share it.
func (p Partitioning) partitioner() (kgo.TopicPartitioner, error) {
	switch p {
	case JavaPartitioning:
		return kgo.StickyKeyPartitioner(nil).ForTopic(""), nil
	case SaramaPartitioning:
		return kgo.StickyKeyPartitioner(kgo.SaramaCompatHasher(fnv1a)).ForTopic(""), nil
	}
	return nil, fmt.Errorf("unknown Partitioning %d: use JavaPartitioning or SaramaPartitioning", p)
}

func fnv1a(key []byte) uint32 {
	h := fnv.New32a()
	_, _ = h.Write(key) // A hash never fails to write.
	return h.Sum32()
}
