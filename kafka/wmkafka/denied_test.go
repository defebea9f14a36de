package wmkafka_test

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka/wmkafka"
	"github.com/millrace-go/millrace/outbox"
)

func TestASubscriberThatIsDeniedItsTopicBacksOffAndRecovers(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	require.NoError(t, newPublisher(t, cluster.ListenAddrs()).Publish("orders", message.NewMessage("1", nil)))
	denial := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "orders", Err: kerr.TopicAuthorizationFailed, Count: 8})
	sub, err := wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: cluster.ListenAddrs(), Group: "g", Logger: testenv.Logger(t)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sub.Close()) })
	started := time.Now()
	receive(t, sub, "orders", 1)
	require.Equal(t, 8, denial.Hits())
	require.Greater(t, time.Since(started), 500*time.Millisecond, "the waits between its attempts add up to more")
}

func TestATimestampThatTheBrokerWillNotTakeIsARefusal(t *testing.T) {
	t.Parallel()
	cluster := fakeBroker(t)
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidTimestamp, Count: -1})
	err := newPublisher(t, cluster.ListenAddrs()).Publish("orders", message.NewMessage("1", nil))
	require.ErrorIs(t, err, outbox.ErrRefused)
	require.ErrorContains(t, err, "clock")
}
