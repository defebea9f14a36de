//go:build apachekafka

package kafka_test

import (
	"testing"

	"github.com/millrace-go/millrace/kafka"
)

func TestCompactedTopicRefusesOnlyTheRecordWithoutAKey(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topic := b.topicWith(2, "cleanup.policy", "compact")
	records := wave(topic, 2000, 10)
	records[700].Key = nil
	errs := b.publisher(kafka.PublisherConfig{}).PublishBatch(t.Context(), records)
	requireOnlyRefused(t, records, errs, 700)
	b.requireArrived(topic, records, errs)
}
