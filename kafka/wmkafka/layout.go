package wmkafka

import (
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/millrace-go/millrace/internal/wire"
)

// maxMetadataAge is how soon a publisher hears of added partitions. A relay waits for that once keys have moved.
const maxMetadataAge = 10 * time.Second

// layoutPartitioner keeps a relay's keys on the partitions that they had before more were added.
// sarama makes one for each topic, and calls it from one goroutine.
type layoutPartitioner struct {
	sarama.Partitioner
	brokers  []string
	settings *sarama.Config
	// recountedAt is when the brokers were last asked for the count.
	recountedAt time.Time
}

func withKeyLayout(inner sarama.PartitionerConstructor, brokers []string, settings *sarama.Config) sarama.PartitionerConstructor {
	return func(topic string) sarama.Partitioner {
		return &layoutPartitioner{Partitioner: inner(topic), brokers: brokers, settings: settings}
	}
}

func (p *layoutPartitioner) Partition(msg *sarama.ProducerMessage, partitions int32) (int32, error) {
	ctx := contextOf(msg)
	leader := wire.LeaderOf(ctx)
	if leader == nil || msg.Key == nil || !p.MessageRequiresConsistency(msg) {
		return p.Partitioner.Partition(msg, partitions)
	}
	// sarama does not say when it counted, and keeps its count through an outage.
	withKeys, err := leader.KeyPartitions(ctx, msg.Topic, int(partitions), time.Time{})
	if errors.Is(err, wire.ErrFewerPartitions) && time.Since(p.recountedAt) > time.Second {
		confirmed := p.brokersConfirm(msg.Topic, int(partitions))
		p.recountedAt = time.Now()
		if confirmed {
			withKeys, err = leader.KeyPartitions(ctx, msg.Topic, int(partitions), p.recountedAt)
		}
	}
	if err != nil {
		return 0, err
	}
	return p.Partitioner.Partition(msg, int32(withKeys))
}

// brokersConfirm reports whether a broker now says that the topic has so many partitions.
// It needs a client of its own, since watermill-kafka does not give out the producer's.
func (p *layoutPartitioner) brokersConfirm(topic string, partitions int) bool {
	settings := *p.settings
	settings.Metadata.Full = false
	client, err := sarama.NewClient(p.brokers, &settings)
	if err != nil {
		return false
	}
	defer client.Close()
	ids, err := client.Partitions(topic)
	return err == nil && len(ids) == partitions
}

func (p *layoutPartitioner) MessageRequiresConsistency(msg *sarama.ProducerMessage) bool {
	if dynamic, ok := p.Partitioner.(sarama.DynamicConsistencyPartitioner); ok {
		return dynamic.MessageRequiresConsistency(msg)
	}
	return p.RequiresConsistency()
}
