package kafka_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

func TestAThrottleHoldsForEveryConnectionAndIsNamed(t *testing.T) {
	t.Parallel()
	b, cluster := fakeBroker(t, 1)
	var produces atomic.Int64
	cluster.ControlKey(kmsg.Produce.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		produces.Add(1)
		request := r.(*kmsg.ProduceRequest)
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.ThrottleMillis = int32(time.Hour.Milliseconds())
		topic := request.Topics[0]
		response.Topics = []kmsg.ProduceResponseTopic{{
			Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{kmsg.NewProduceResponseTopicPartition()},
		}}
		return response, nil, true
	})
	var log logbook
	pub := b.publisher(kafka.PublisherConfig{Timeout: time.Second, Logger: log.logger()})
	require.Nil(t, pub.PublishBatch(t.Context(), wave("orders", 1, 1)))
	for range 2 {
		requireOutage(t, pub.PublishBatch(t.Context(), wave("orders", 1, 1)), 1, "quota")
	}
	require.EqualValues(t, 1, produces.Load())
	log.await(t, "slowed by the quota")
}

func TestErrorsThatOnlyAPersonCanMendAreRefusals(t *testing.T) {
	t.Parallel()
	for advice, fault := range map[string]kfake.Fault{
		"this machine's clock":   {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidTimestamp},
		"this compression":       {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnsupportedCompressionType},
		"message.format.version": {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnsupportedForMessageFormat},
		"a policy":               {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.PolicyViolation},
		"IdempotentWrite":        {Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed},
	} {
		t.Run(fault.Err.Message, func(t *testing.T) {
			t.Parallel()
			b, cluster := fakeBroker(t, 1)
			fault.Count = -1
			injected := cluster.Fault(fault)
			pub, records := b.publisher(kafka.PublisherConfig{}), wave("orders", 2, 2)
			errs := pub.PublishBatch(t.Context(), records)
			requireOnlyRefused(t, records, errs, 0, 1)
			require.ErrorContains(t, errs[0], advice)
			injected.Remove()
			require.Nil(t, pub.PublishBatch(t.Context(), records))
		})
	}
}

func TestCompressionCanBeChosen(t *testing.T) {
	t.Parallel()
	for compression, want := range map[kafka.Compression]uint8{"none": 0, " GZIP\r": 1, "": 2, "snappy": 2, "lz4": 3, "zstd": 4} {
		b, _ := fakeBroker(t, 1)
		records := []outbox.Record{{Topic: "orders", Payload: make([]byte, 1000)}}
		require.Nil(t, b.publisher(kafka.PublisherConfig{Compression: compression}).PublishBatch(t.Context(), records))
		require.Equal(t, want, b.read("orders")[0].Attrs.CompressionType(), "%q", compression)
	}
	_, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: []string{"127.0.0.1:1"}, Compression: "zip"})
	require.ErrorContains(t, err, "use none, gzip")
}

func TestTheBrokerSeesTheClientID(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t)
	topic := b.topicWith(1, "retention.ms", "3600000")
	b.subscribe(topic, kafka.SubscriberConfig{Group: topic, ClientID: " billing\r\n"})
	b.awaitMembers(topic, 1)
	groups, err := b.admin().DescribeGroups(t.Context(), topic)
	require.NoError(t, err)
	require.Equal(t, "billing", groups[topic].Members[0].ClientID)
	_, err = kafka.NewPublisher(kafka.PublisherConfig{Brokers: b.addrs, ClientID: "two words"})
	require.ErrorContains(t, err, "ClientID")
}
