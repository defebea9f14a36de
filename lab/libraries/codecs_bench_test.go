package libraries

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/cloudevents"
	"github.com/millrace-go/millrace/codec/protobuf"
	"github.com/millrace-go/millrace/codec/registry"
	"github.com/millrace-go/millrace/codec/registry/sravro"
	"github.com/millrace-go/millrace/codec/registry/srjson"
	"github.com/millrace-go/millrace/codec/registry/srproto"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/middleware/typed"
	"github.com/millrace-go/millrace/millracetest"
	"github.com/millrace-go/millrace/outbox"
)

type placed struct {
	Order string `json:"order" avro:"order"`
	Cents int64  `json:"cents" avro:"cents"`
	Lines []line `json:"lines" avro:"lines"`
}

type line struct {
	SKU      string `json:"sku" avro:"sku"`
	Quantity int32  `json:"quantity" avro:"quantity"`
	Cents    int64  `json:"cents" avro:"cents"`
}

const placedJSONSchema = `{"type": "object", "required": ["order"], "properties": {"order": {"type": "string"},
	"cents": {"type": "integer"}, "lines": {"type": "array", "items": {"type": "object", "required": ["sku"]}}}}`

// library is a codec's work, done by calling its library directly.
type library struct {
	encode func() error
	decode func(*message.Message) error
}

// BenchmarkCodecs times each codec through package typed beside its library, on orders of
// 10 and of 100 lines. The registry's side uses sr.Serde, and CloudEvents' uses the SDK.
func BenchmarkCodecs(b *testing.B) {
	for _, lines := range []int{10, 100} {
		b.Run(fmt.Sprint(lines, "-lines"), func(b *testing.B) { benchmarkCodecs(b, lines) })
	}
}

func benchmarkCodecs(b *testing.B, lines int) {
	order := placed{Order: "0190a6e2-7c1b-7def-8a3b-5d2c9e4f6a10", Cents: 125_000}
	orderPB := &shoppb.Placed{Order: order.Order, Cents: order.Cents}
	for i := range lines {
		l := line{fmt.Sprint("SKU-BLUE-", 10_000+i), 2, 6250}
		order.Lines = append(order.Lines, l)
		orderPB.Lines = append(orderPB.Lines, &shoppb.Placed_Line{Sku: l.SKU, Quantity: l.Quantity, Cents: l.Cents})
	}
	compare(b, "JSON", codec.JSON{}, order, library{
		encode: func() error { return errorOf(json.Marshal(&order)) },
		decode: func(msg *message.Message) error { return json.Unmarshal(msg.Payload, new(placed)) },
	})
	compare(b, "protobuf", protobuf.Codec{}, orderPB, library{
		encode: func() error { return errorOf(proto.Marshal(orderPB)) },
		decode: func(msg *message.Message) error { return proto.Unmarshal(msg.Payload, new(shoppb.Placed)) },
	})
	compare(b, "CloudEvents-binary", cloudevents.Codec{Source: "/shop"}, order, sdk(binding.WithForceBinary(b.Context()), order))
	compare(b, "CloudEvents-structured", cloudevents.Codec{Source: "/shop", Structured: true}, order, sdk(binding.WithForceStructured(b.Context()), order))

	avroSchema := avro.MustSchemaFor[placed]()
	compare(b, "registry-Avro", registered(b, sravro.New, avroSchema.String()), order, serde(&order,
		sr.AppendEncodeFn(func(out []byte, v any) ([]byte, error) { return avroSchema.AppendEncode(out, v) }),
		sr.DecodeFn(func(in []byte, v any) error { return errorOf(avroSchema.Decode(in, v)) })))
	compare(b, "registry-protobuf", registered(b, srproto.New, shoppb.Schema), orderPB, serde(orderPB, sr.Index(0),
		sr.AppendEncodeFn(func(out []byte, v any) ([]byte, error) {
			return proto.MarshalOptions{}.MarshalAppend(out, v.(proto.Message))
		}),
		sr.DecodeFn(func(in []byte, v any) error { return proto.Unmarshal(in, v.(proto.Message)) })))
	compare(b, "registry-JSON", registered(b, srjson.New, placedJSONSchema), order, serde(&order,
		sr.EncodeFn(validatingMarshal(b)), sr.DecodeFn(json.Unmarshal)))
}

func errorOf[T any](_ T, err error) error { return err }

func registered(b *testing.B, format func(*sr.Client, registry.Config) (*registry.Codec, error), schema string) codec.Codec {
	fake := srfake.New()
	b.Cleanup(fake.Close)
	client, err := sr.NewClient(sr.URLs(fake.URL()))
	require.NoError(b, err)
	c, err := format(client, registry.Config{Schema: schema, Register: true})
	require.NoError(b, err)
	return c
}

func serde[T any](value *T, options ...sr.EncodingOpt) library {
	var s sr.Serde
	s.Register(1, value, options...)
	return library{
		encode: func() error { return errorOf(s.Encode(value)) },
		decode: func(msg *message.Message) error { return s.Decode(msg.Payload, new(T)) },
	}
}

func validatingMarshal(b *testing.B) func(any) ([]byte, error) {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(placedJSONSchema))
	require.NoError(b, err)
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	require.NoError(b, compiler.AddResource("placed.json", document))
	schema := compiler.MustCompile("placed.json")
	return func(v any) ([]byte, error) {
		text, err := json.Marshal(v)
		if err != nil {
			return nil, err
		}
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		return text, schema.Validate(instance)
	}
}

func sdk(ctx context.Context, order placed) library {
	var headers map[string][]byte
	return library{
		encode: func() error {
			e := event.New()
			e.SetID(outbox.NewID())
			e.SetSource("/shop")
			e.SetType("order.placed")
			e.SetTime(time.Now())
			if err := e.SetData(event.ApplicationJSON, &order); err != nil {
				return err
			}
			return kafka_sarama.WriteProducerMessage(ctx, binding.ToMessage(&e), &sarama.ProducerMessage{})
		},
		decode: func(msg *message.Message) error {
			if headers == nil {
				headers = map[string][]byte{}
				for name, value := range msg.Metadata {
					headers[name] = []byte(value)
				}
			}
			e, err := binding.ToEvent(ctx, kafka_sarama.NewMessage(msg.Payload, msg.Metadata["content-type"], headers))
			if err != nil {
				return err
			}
			return e.DataAs(new(placed))
		},
	}
}

func compare[E any](b *testing.B, name string, c codec.Codec, value E, direct library) {
	eventType := typed.Define[E]("order.placed", 1).With(c)
	handle, err := typed.Handler(typed.Config{}, typed.On(eventType, func(context.Context, any, E) error { return nil }))
	require.NoError(b, err)
	e, err := eventType.Event("orders", "o-1", value)
	require.NoError(b, err)
	ctx, msg := b.Context(), millracetest.Message(e)
	b.Run(name+"/encode", func(b *testing.B) {
		alternate(b, func() error { return errorOf(eventType.Event("orders", "o-1", value)) }, direct.encode)
	})
	b.Run(name+"/decode", func(b *testing.B) {
		alternate(b, func() error { return handle(ctx, nil, msg) }, func() error { return direct.decode(msg) })
	})
}

// alternate times both sides in short turns and in random order, so that a drift of the
// machine and the garbage collector's rhythm hit them alike.
func alternate(b *testing.B, ours, theirs func() error) {
	const callsPerTurn = 20
	sides := [2]func() error{ours, theirs}
	var took [2]time.Duration
	for b.Loop() {
		first := rand.IntN(2)
		for _, side := range [2]int{first, 1 - first} {
			started := time.Now()
			for range callsPerTurn {
				if err := sides[side](); err != nil {
					b.Fatal(err)
				}
			}
			took[side] += time.Since(started)
		}
	}
	calls := float64(b.N * callsPerTurn)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(took[0])/calls, "typed-ns")
	b.ReportMetric(float64(took[1])/calls, "library-ns")
	b.ReportMetric(float64(took[0])/float64(took[1]), "ratio")
}
