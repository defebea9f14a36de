package devstack

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

// Both kinds of broker are set up alike, so that a test means the same on each.
const (
	defaultPartitions = 6
	minSessionTimeout = 100 * time.Millisecond
)

// FakeKafka is a broker in this process. Its Cluster can inject faults.
type FakeKafka struct {
	*kfake.Cluster
	Brokers []string
}

// StartFakeKafka starts one kfake broker, which creates a topic with 6
// partitions when a client asks it to. The options override those defaults.
func StartFakeKafka(opts ...kfake.Opt) (*FakeKafka, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(1),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(defaultPartitions),
		kfake.GroupMinSessionTimeout(minSessionTimeout),
	}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("start kfake: %w", err)
	}
	return &FakeKafka{Cluster: cluster, Brokers: cluster.ListenAddrs()}, nil
}
