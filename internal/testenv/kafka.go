package testenv

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/devstack"
)

var sharedBrokers = sync.OnceValues(func() ([]string, error) {
	if brokers := devstack.EnvBrokers(); len(brokers) > 0 {
		return brokers, nil
	}
	kafka, err := devstack.StartFakeKafka()
	if err != nil {
		return nil, err
	}
	stopAtExit(kafka.Close)
	return kafka.Brokers, nil
})

// Brokers returns KAFKA_BROKERS if that is set, and otherwise a kfake broker
// that the package's tests share.
func Brokers(t testing.TB) []string {
	t.Helper()
	requireMain(t)
	brokers, err := sharedBrokers()
	require.NoError(t, err)
	return slices.Clone(brokers)
}

// Topic creates a topic with a new name on [Brokers].
func Topic(t testing.TB, partitions int) string {
	t.Helper()
	topic := Name(t)
	require.NoError(t, devstack.CreateTopics(t.Context(), Brokers(t), partitions, topic))
	return topic
}
