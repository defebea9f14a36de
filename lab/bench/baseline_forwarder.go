package main

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	stockkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	stocksql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
)

const (
	forwarderTopic = "forwarder"
	forwarderTable = "watermill_forwarder"
)

var (
	stockOutbox = forwarderOutbox("Forwarder", 100, time.Second)
	// quickOutbox is the forwarder as someone who wants speed would set it up.
	quickOutbox = forwarderOutbox("Tuned forwarder", 1000, 10*time.Millisecond)
)

func forwarderOutbox(name string, batch int, poll time.Duration) sender {
	// BYTEA spares the server the parsing of the default, JSON.
	schema := stocksql.DefaultPostgreSQLSchema{SubscribeBatchSize: batch, GeneratePayloadType: func(string) string { return "BYTEA" }}
	subscriber := func(t *trial) (*stocksql.Subscriber, error) {
		return stocksql.NewSubscriber(stocksql.BeginnerFromPgx(t.pool), stocksql.SubscriberConfig{
			SchemaAdapter: schema, OffsetsAdapter: stocksql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: poll,
		}, t.watermillLog())
	}
	return sender{
		settings: fmt.Sprintf("%s: watermill-sql on pgx (batches of %d, a poll of %v, BYTEA payloads), components/forwarder "+
			"and watermill-kafka, keyed.", name, batch, poll),
		table: forwarderTable,
		create: func(_ context.Context, t *trial) error {
			sub, err := subscriber(t)
			if err != nil {
				return err
			}
			return sub.SubscribeInitialize(forwarderTopic)
		},
		add: func(ctx context.Context, _ *trial, tx pgx.Tx, events ...event) error {
			return addEnvelopes(ctx, stocksql.TxFromPgx(tx), schema, events...)
		},
		addStd: func(ctx context.Context, _ *trial, tx *sql.Tx, e event) error {
			return addEnvelopes(ctx, stocksql.TxFromStdSQL(tx), schema, e)
		},
		start: func(ctx context.Context, t *trial) error {
			sub, err := subscriber(t)
			if err != nil {
				return err
			}
			return startForwarder(ctx, t, sub)
		},
	}
}

func addEnvelopes(ctx context.Context, tx stocksql.Tx, schema stocksql.SchemaAdapter, events ...event) error {
	inner, err := stocksql.NewPublisher(tx, stocksql.PublisherConfig{SchemaAdapter: schema}, nil)
	if err != nil {
		return err
	}
	publisher := forwarder.NewPublisher(inner, forwarder.PublisherConfig{ForwarderTopic: forwarderTopic})
	for len(events) > 0 {
		topic := events[0].topic
		n := slices.IndexFunc(events, func(e event) bool { return e.topic != topic })
		if n < 0 {
			n = len(events)
		}
		messages := make([]*message.Message, n)
		for i, e := range events[:n] {
			messages[i] = e.message(ctx)
		}
		if err := publisher.Publish(topic, messages...); err != nil {
			return err
		}
		events = events[n:]
	}
	return nil
}

func (e event) message(ctx context.Context) *message.Message {
	msg := message.NewMessageWithContext(ctx, e.id, e.payload)
	maps.Copy(msg.Metadata, e.headers)
	if e.key != "" {
		msg.Metadata[millrace.MetaKey] = e.key
	}
	return msg
}

func startForwarder(ctx context.Context, t *trial, sub message.Subscriber) error {
	settings := stockkafka.DefaultSaramaSyncPublisherConfig()
	settings.Version = sarama.DefaultVersion // Kafka 4 refuses watermill-kafka's default
	settings.Producer.RequiredAcks = sarama.WaitForAll
	settings.Producer.Idempotent = true
	settings.Net.MaxOpenRequests = 1
	publisher, err := stockkafka.NewPublisher(stockkafka.PublisherConfig{
		Brokers: t.brokers, Marshaler: keyedMarshaler{}, OverwriteSaramaConfig: settings,
	}, nil)
	if err != nil {
		return err
	}
	t.cleanup(publisher.Close)
	relay, err := forwarder.NewForwarder(sub, publisher, t.watermillLog(), forwarder.Config{ForwarderTopic: forwarderTopic})
	if err != nil {
		return err
	}
	t.background(ctx, relay.Run)
	return nil
}

// keyedMarshaler differs from watermill-kafka's partitioning marshaler in that it
// spreads events without a key over the partitions.
type keyedMarshaler struct{ stockkafka.DefaultMarshaler }

func (m keyedMarshaler) Marshal(topic string, msg *message.Message) (*sarama.ProducerMessage, error) {
	record, err := m.DefaultMarshaler.Marshal(topic, msg)
	if key := millrace.Key(msg); err == nil && key != "" {
		record.Key = sarama.StringEncoder(key)
	}
	return record, err
}
