package kafka_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/kafka"
)

func TestATopicIsCreatedOnceWithItsSettings(t *testing.T) {
	t.Parallel()
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: testenv.Brokers(t), Logger: testenv.Logger(t)})
	require.NoError(t, err)
	defer publisher.Close()
	topic := kafka.Topic{Name: testenv.Name(t), Replicas: 100, Settings: map[string]string{"retention.ms": "60000"}}
	_, err = publisher.CreateTopic(t.Context(), topic)
	require.ErrorIs(t, err, wire.ErrRefused)

	topic.Replicas = 0
	for _, want := range []bool{true, false} {
		created, err := publisher.CreateTopic(t.Context(), topic)
		require.NoError(t, err)
		require.Equal(t, want, created)
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		info, err := publisher.DescribeTopic(t.Context(), topic.Name)
		require.NoError(c, err)
		require.Equal(c, time.Minute, info.Retention)
	}, 30*time.Second, 20*time.Millisecond)
}
