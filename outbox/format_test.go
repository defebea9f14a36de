package outbox_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/outbox"
)

var debezium = outbox.RelayConfig{Format: outbox.FormatDebezium}

func aggregate(topic, aggregateType, id string) outbox.Event {
	return outbox.Event{Topic: topic, AggregateType: aggregateType, Key: "k", ID: id}
}

// refuseIf has the broker refuse what matches, and note the topic of the rest.
func (r *rig) refuseIf(match func(topic, id string) bool) {
	r.intercept(func(topic string, msg *message.Message) error {
		if match(topic, msg.UUID) {
			return fmt.Errorf("%w: %s", outbox.ErrRefused, topic)
		}
		msg.Metadata["topic"] = topic
		return nil
	})
}

func TestDebeziumFormatNamesTheTopicAndTheID(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		r.refuseIf(func(string, string) bool { return false })
		r.relay(r.broker, outbox.RelayConfig{Format: " Debezium\r\n"})
		relayed := aggregate("orders", "order", "relayed")
		relayed.Headers = map[string]string{"id": "of its cause"}
		r.commit(aggregate("orders", "order", "typed"), aggregate("order", "", "plain"), aggregate("outbox.event.order", "", "full"), relayed)
		for _, id := range r.await(4) {
			require.Subset(t, r.message(id).Metadata, message.Metadata{"topic": "outbox.event.order", "id": id})
		}
	})
}

func TestDebeziumFormatParksByTheTopicThatIsSent(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode outbox.Mode) {
		r := newRig(t).in(mode)
		var mended atomic.Bool
		r.refuseIf(func(_, id string) bool { return id == "placed" && !mended.Load() })
		stop := r.relay(r.broker, debezium)
		r.commit(aggregate("placements", "order", "placed"), aggregate("payments", "order", "paid"))
		r.until(`count(*) = 2 FROM {schema}.outbox_parked WHERE topic = 'outbox.event.order'`)
		stop()

		r.relay(r.broker, debezium)
		r.commit(aggregate("shipments", "order", "shipped"), aggregate("placements", "customer", "another aggregate"))
		require.Equal(t, []string{"another aggregate"}, r.await(1))
		r.until(`count(*) = 3 FROM {schema}.outbox_parked`)
		mended.Store(true)
		require.Equal(t, []string{"placed", "paid", "shipped"}, r.await(4)[1:])
		require.Subset(t, r.message("paid").Metadata, message.Metadata{"topic": "outbox.event.order", "id": "paid"})
	})
}

func TestAParkedEventKeepsItsFormat(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuseIf(func(string, string) bool { return true })
	for n, cfg := range []outbox.RelayConfig{debezium, {Format: outbox.FormatMillrace}} {
		stop := r.relay(r.broker, cfg)
		r.commit(aggregate("orders", "order", fmt.Sprint(n)))
		r.until(fmt.Sprint(`count(*) = `, n+1, ` FROM {schema}.outbox_parked`))
		stop()
	}
	r.refuseIf(func(string, string) bool { return false })
	r.relay(r.broker, debezium)
	r.await(2)
	require.Equal(t, "outbox.event.order", r.message("0").Metadata["topic"])
	require.Equal(t, "orders", r.message("1").Metadata["topic"])
}

func TestAnAggregateTypeThatIsNoTopicIsParked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuseIf(func(topic, _ string) bool { return strings.Contains(topic, `"`) })
	r.relay(r.broker, debezium)
	r.commit(aggregate("orders", "\xff\x00", "bytes"), aggregate("orders", strings.Repeat("x", 900_000), "long"),
		aggregate("orders", "order ", "padded"), aggregate("orders", "order", "healthy"))
	r.until(`count(*) = 3 FROM {schema}.outbox_parked`)
	require.Equal(t, []string{"healthy"}, r.await(1))
}

func TestAnUnknownFormatIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := outbox.NewRelay(r.Pool, r.broker, outbox.RelayConfig{Format: "avro"})
	require.ErrorContains(t, err, "must be millrace or debezium")
}
