package libraries

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec/cloudevents"
	"github.com/millrace-go/millrace/codec/protobuf"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

func saramaClient(t *testing.T, env *millracetest.Env) sarama.Client {
	cfg := sarama.NewConfig()
	cfg.Producer.Return.Successes = true
	client, err := sarama.NewClient(env.Brokers, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func TestTheSDKReadsOurCloudEvents(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t)
	env.CreateTopics("orders")
	template := outbox.Event{Topic: "orders", Key: "o-1", Headers: map[string]string{"ce_subject": "o-1", "ce_tenant": "é"}}
	var sent []outbox.Event
	for _, structured := range []bool{false, true} {
		c := cloudevents.Codec{Source: "/shop", Structured: structured}
		asJSON, err := typed.Define[Order]("placed", 0).With(c).Encode(t.Context(), template, Order{ID: "o-1"})
		require.NoError(t, err)
		c.Data = protobuf.Codec{}
		asProtobuf, err := typed.Define[*shoppb.Placed]("placed", 0).With(c).Encode(t.Context(), template, &shoppb.Placed{Cents: 150})
		require.NoError(t, err)
		sent = append(sent, asJSON, asProtobuf)
	}
	env.Add(sent...)
	env.StartRelay()

	consumer, err := sarama.NewConsumerFromClient(saramaClient(t, env))
	require.NoError(t, err)
	partitions, err := consumer.Partitions("orders")
	require.NoError(t, err)
	records := make(chan *sarama.ConsumerMessage, len(sent))
	for _, n := range partitions {
		partition, err := consumer.ConsumePartition("orders", n, sarama.OffsetOldest)
		require.NoError(t, err)
		defer partition.Close()
		go func() {
			for record := range partition.Messages() {
				records <- record
			}
		}()
	}
	for i, want := range sent {
		received := kafka_sarama.NewMessageFromConsumerMessage(<-records)
		require.Equal(t, i >= 2, received.ReadEncoding() == binding.EncodingStructured)
		got, err := binding.ToEvent(t.Context(), received)
		require.NoError(t, err)
		require.NoError(t, got.Validate())
		require.Equal(t, []any{want.ID, "/shop", "placed", "o-1", "é"}, []any{got.ID(), got.Source(), got.Type(), got.Subject(), got.Extensions()["tenant"]})
		require.WithinDuration(t, time.Now(), got.Time(), time.Hour)
		require.Equal(t, []string{"application/json", "application/protobuf"}[i%2], got.DataContentType())
		require.Equal(t, []string{`{"ID":"o-1","Payments":0}`, "\x10\x96\x01"}[i%2], string(got.Data()))
	}
}

func TestWeReadTheSDKsCloudEventsOnceEach(t *testing.T) {
	t.Parallel()
	env := millracetest.New(t, `CREATE TABLE seen (n serial, what text)`)
	env.CreateTopics("partner")
	producer, err := sarama.NewSyncProducerFromClient(saramaClient(t, env))
	require.NoError(t, err)
	defer producer.Close()
	send := func(mode func(context.Context) context.Context, source, id, eventType, contentType string, data any) {
		e := event.New()
		e.SetID(id)
		e.SetSource(source)
		e.SetType(eventType)
		e.SetExtension("partitionkey", "k")
		require.NoError(t, e.SetData(contentType, data))
		record := &sarama.ProducerMessage{Topic: "partner"}
		require.NoError(t, kafka_sarama.WriteProducerMessage(mode(t.Context()), binding.ToMessage(&e), record))
		record.Key = sarama.StringEncoder("k")
		_, _, err := producer.SendMessage(record)
		require.NoError(t, err)
	}
	cancelled, err := proto.Marshal(&shoppb.Cancelled{Order: "c"})
	require.NoError(t, err)
	send(binding.WithForceBinary, "/a", "1", "placed", event.ApplicationJSON, Order{ID: "x"})
	send(binding.WithForceStructured, "/a", "1", "placed", event.ApplicationJSON, Order{ID: "x"}) // a repeat
	send(binding.WithForceStructured, "/b", "1", "placed", event.ApplicationJSON, Order{ID: "y"})
	send(binding.WithForceBinary, "/a", "2", "cancelled", "application/protobuf", cancelled)
	send(binding.WithForceStructured, "/a", "3", "cancelled", "application/protobuf", cancelled)

	see := func(ctx context.Context, tx pgx.Tx, order string) error {
		attributes, err := cloudevents.Attributes(typed.Message(ctx))
		if err == nil {
			_, err = tx.Exec(ctx, `INSERT INTO seen (what) VALUES ($1)`, fmt.Sprint(attributes["source"], attributes["id"], order))
		}
		return err
	}
	handle, err := typed.Handler(typed.Config{},
		typed.On(typed.Define[Order]("placed", 0).With(cloudevents.Codec{}),
			func(ctx context.Context, tx pgx.Tx, e Order) error { return see(ctx, tx, e.ID) }),
		typed.On(typed.Define[*shoppb.Cancelled]("cancelled", 0).With(cloudevents.Codec{Data: protobuf.Codec{}}),
			func(ctx context.Context, tx pgx.Tx, e *shoppb.Cancelled) error { return see(ctx, tx, e.GetOrder()) }))
	require.NoError(t, err)
	once, err := middleware.New(env.Pool, middleware.Config{Consumer: "billing", ID: cloudevents.ID})
	require.NoError(t, err)
	router := message.NewDefaultRouter(nil)
	router.AddConsumerHandler("see", "partner", once.Subscriber(env.Subscriber("billing")), once.Handle(handle))
	env.Run(router.Run)

	env.WaitFor(func() bool { return env.Int(`SELECT count(*) FROM seen WHERE what = '/a3c'`) > 0 })
	var seen []string
	require.NoError(t, env.Pool.QueryRow(t.Context(), `SELECT array_agg(what ORDER BY n) FROM seen`).Scan(&seen))
	require.Equal(t, []string{"/a1x", "/b1y", "/a2c", "/a3c"}, seen)
}
