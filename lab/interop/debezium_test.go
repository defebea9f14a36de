//go:build apachekafka

package interop_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/devstack"
	"github.com/millrace-go/millrace/internal/testenv"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/lab/internal/debezium"
	"github.com/millrace-go/millrace/outbox"
)

const jsonConverter = "org.apache.kafka.connect.json.JsonConverter"

// routers are the settings that the manual says the relay matches. Keys go through
// StringConverter, and headers through Connect's default.
var routers = map[string]struct {
	column   string
	payload  string
	settings map[string]string
}{
	"text":  {"text", ` {"n" : %d, "sum": "12 €"}`, nil},
	"jsonb": {"jsonb", `{"n": %d, "sum": "12 €"}`, nil},
	"bytes": {"bytea", "\xff\x00%d", map[string]string{"value.converter": "io.debezium.converters.BinaryDataConverter"}},
	"expanded": {"jsonb", `{"n":%d,"sum":"12 €"}`, map[string]string{
		"value.converter": jsonConverter, "value.converter.schemas.enable": "false", "transforms.outbox.table.expand.json.payload": "true",
	}},
}

func TestAgainstDebezium(t *testing.T) {
	t.Parallel()
	db, _ := testenv.PrivateDB(t) // Debezium leaves its slots behind
	publisher, brokers := kafkaPublisher(t), testenv.Brokers(t)
	relayConfig, consumerConfig := debeziumSettings()

	connectors := map[string]map[string]string{}
	for name, router := range routers {
		db.Exec(t, fmt.Sprintf(`CREATE TABLE public.%s_outbox (
			id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, aggregateid varchar(255), type varchar(255) NOT NULL, payload %s)`, name, router.column))
		connectors[name] = map[string]string{
			"table.include.list": "public." + name + "_outbox", "poll.interval.ms": "20",
			"transforms.outbox.table.fields.additional.placement": "type:header:" + millrace.MetaType,
		}
		maps.Copy(connectors[name], router.settings)
	}
	starting, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	worker, err := debezium.Start(starting, debezium.Config{
		DatabaseURL: db.URL, Brokers: brokers, Connectors: connectors, JVM: []string{"-XX:TieredStopAtLevel=1"},
	})
	require.NoError(t, err)
	t.Cleanup(worker.Close)

	// write gives Debezium events of a new aggregate type, and returns them with their topic.
	write := func(t *testing.T, name string) (events []outbox.Event, topic string) {
		aggregate := testenv.Name(t)
		topic = "outbox.event." + aggregate
		require.NoError(t, devstack.CreateTopics(t.Context(), brokers, 5, topic))
		for n := range 30 {
			e := outbox.Event{
				ID: outbox.NewID(), Topic: "orders", AggregateType: aggregate, Key: []string{"42", "é", "order-1", "order-2", "a b"}[n%5],
				Type: "OrderPlaced", Payload: fmt.Appendf(nil, routers[name].payload, n),
			}
			if n == 29 {
				e.Payload = nil
			}
			db.Exec(t, fmt.Sprintf(`INSERT INTO public.%s_outbox VALUES ($1, $2, $3, $4, $5)`, name), e.ID, e.AggregateType, e.Key, e.Type, e.Payload)
			if e.Payload == nil && name == "expanded" {
				e.Payload = []byte("null") // what this converter makes of NULL; the others make a tombstone
			}
			events = append(events, e)
		}
		return events, topic
	}

	relay(t, db, publisher, relayConfig.Format)
	for name := range routers {
		t.Run("the relay sends the same records as "+name, func(t *testing.T) {
			events, topic := write(t, name)
			add(t, db, events...)
			ours, theirs := read(t, topic, 2*len(events))
			require.Len(t, theirs, 5)
			require.Equal(t, theirs, ours)
		})
	}

	t.Run("its events take effect once across a switch to the relay", func(t *testing.T) {
		events, topic := write(t, "text")
		want := map[string][]string{}
		sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Group: testenv.Name(t), Logger: testenv.Logger(t)})
		require.NoError(t, err)
		consume(t, db, sub, topic, consumerConfig, func(_ context.Context, msg *message.Message) error {
			assert.Equal(t, "OrderPlaced", msg.Metadata[millrace.MetaType])
			return nil
		})
		effects(t, db, len(events))
		for _, e := range events[:5] {
			e.ID = outbox.NewID()
			events = append(events, e)
		}
		add(t, db, events...)
		for _, e := range events {
			want[e.Key] = append(want[e.Key], string(e.Payload))
		}
		require.Equal(t, want, effects(t, db, len(events)))
	})
}

// seen is what a consumer of Debezium's takes from a record.
type seen struct {
	partition int32
	value     []byte
	headers   map[string]string
}

// read returns the records of each key, in order, by who sent them.
func read(t *testing.T, topic string, n int) (ours, theirs map[string][]seen) {
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Brokers(t)...), kgo.ConsumeTopics(topic))
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ours, theirs = map[string][]seen{}, map[string][]seen{}
	for n > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "%d records are missing", n)
		for record := range fetches.RecordsAll() {
			s, sender := seen{record.Partition, record.Value, map[string]string{}}, theirs
			for _, h := range record.Headers {
				switch {
				case h.Key == millrace.HeaderID:
					sender = ours
				case h.Key == millrace.MetaType, !strings.HasPrefix(h.Key, "_millrace_") && !strings.HasPrefix(h.Key, "__debezium.context."):
					s.headers[h.Key] = string(h.Value)
				}
			}
			sender[string(record.Key)] = append(sender[string(record.Key)], s)
			n--
		}
	}
	return ours, theirs
}
