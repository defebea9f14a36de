package registry_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/codec/registry"
	"github.com/millrace-go/millrace/codec/registry/sravro"
	"github.com/millrace-go/millrace/codec/registry/srjson"
	"github.com/millrace-go/millrace/codec/registry/srproto"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/shoppb"
	"github.com/millrace-go/millrace/middleware/typed"
)

// rig is a registry that counts its calls and can be taken down.
type rig struct {
	*srfake.Registry
	t      *testing.T
	client *sr.Client
	calls  atomic.Int64
	down   atomic.Bool
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Registry: srfake.New(), t: t}
	t.Cleanup(r.Close)
	r.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		r.calls.Add(1)
		down := r.down.Load()
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	})
	var err error
	r.client, err = sr.NewClient(sr.URLs(r.URL()))
	require.NoError(t, err)
	return r
}

func (r *rig) codec(format func(*sr.Client, registry.Config) (*registry.Codec, error), cfg registry.Config) *registry.Codec {
	c, err := format(r.client, cfg)
	require.NoError(r.t, err)
	return c
}

func (r *rig) encode(c codec.Codec, topic string, value any) (string, error) {
	msg, err := c.Encode(r.t.Context(), codec.Message{Topic: topic}, value)
	return string(msg.Payload), err
}

func keep[E any](_ context.Context, got *any, e E) error {
	*got = e
	return nil
}

// reader returns what handles a record that has none of Millrace's headers.
func (r *rig) reader(routes ...typed.Route[*any]) func(payload string, headers ...string) (any, error) {
	handle, err := typed.Handler(typed.Config{Ignore: []string{"shop.Viewed"}}, routes...)
	require.NoError(r.t, err)
	return func(payload string, headers ...string) (got any, err error) {
		msg := message.NewMessage("", []byte(payload))
		for i := 0; i < len(headers); i += 2 {
			msg.Metadata[headers[i]] = headers[i+1]
		}
		err = handle(r.t.Context(), &got, msg)
		return got, err
	}
}

const jsonSchema = `{"title": "shop.Placed", "type": "object", "required": ["order"],
	"properties": {"order": {"type": "string", "pattern": "^o-"}}}`

// The bytes are written out from the wire format, and not made by a library: a zero, the id
// in four big-endian bytes, and for protobuf the message's indexes as zigzag varints after
// their count, where [0] is a single zero.
func TestTheBytesAreConfluentsWireFormat(t *testing.T) {
	r := newRig(t)
	r.SeedSchema("a-value", 1, 0x01020304, sr.Schema{Schema: placedSchema})
	r.SeedSchema("j-value", 1, 258, sr.Schema{Schema: jsonSchema, Type: sr.TypeJSON})
	r.SeedSchema("p-value", 1, 7, sr.Schema{Schema: shoppb.Schema, Type: sr.TypeProtobuf})
	avro, json, pb := r.codec(sravro.New, registry.Config{Schema: placedSchema}), r.codec(srjson.New, registry.Config{}), r.codec(srproto.New, registry.Config{})
	for _, c := range []struct {
		codec       *registry.Codec
		topic, name string
		value, into any
		wire        string
	}{
		{avro, "a", "shop.Placed", &Placed{"o-1", 150}, &Placed{}, "\x00\x01\x02\x03\x04" + "\x06o-1\xac\x02"},
		{json, "j", "shop.Placed", &Placed{"o-1", 150}, &Placed{}, "\x00\x00\x00\x01\x02" + `{"order":"o-1","cents":150}`},
		{pb, "p", "shop.Placed", &shoppb.Placed{Cents: 150}, &shoppb.Placed{}, "\x00\x00\x00\x00\x07" + "\x00" + "\x10\x96\x01"},
		{pb, "p", "shop.Placed", &shoppb.Placed{}, &shoppb.Placed{}, "\x00\x00\x00\x00\x07" + "\x00"},
		{pb, "p", "shop.Cancelled", &shoppb.Cancelled{Order: "o"}, &shoppb.Cancelled{}, "\x00\x00\x00\x00\x07" + "\x02\x02" + "\x0a\x01o"},
		{pb, "p", "shop.Placed.Line", &shoppb.Placed_Line{Quantity: 1}, &shoppb.Placed_Line{}, "\x00\x00\x00\x00\x07" + "\x04\x00\x00" + "\x10\x01"},
	} {
		got, err := r.encode(c.codec, c.topic, c.value)
		require.NoError(t, err)
		require.Equal(t, c.wire, got)

		msg, err := c.codec.Identify(t.Context(), codec.Message{Payload: []byte(c.wire)})
		require.NoError(t, err)
		require.Equal(t, c.name, msg.Type)
		require.NoError(t, c.codec.Decode(t.Context(), msg, c.into))
		require.EqualExportedValues(t, c.value, c.into)
	}
}

func TestKeysHaveTheirOwnSubject(t *testing.T) {
	r := newRig(t)
	r.SeedSchema("orders-key", 1, 3, sr.Schema{Schema: `"string"`})
	keys := r.codec(sravro.New, registry.Config{Schema: `"string"`})
	require.NoError(t, keys.PrepareKeys(t.Context(), "orders"))
	key, err := keys.EncodeKey(t.Context(), "orders", "o-1")
	require.NoError(t, err)
	require.Equal(t, "\x00\x00\x00\x00\x03\x06o-1", key)

	msg := message.NewMessage("", nil)
	msg.Metadata[millrace.MetaKey] = key
	var got string
	require.NoError(t, keys.DecodeKey(t.Context(), msg, &got))
	require.Equal(t, "o-1", got)
}

func TestAnOutageIsTriedAgainAndAKnownSchemaNeedsNoCall(t *testing.T) {
	r := newRig(t)
	c := r.codec(sravro.New, registry.Config{Schema: placedSchema, Register: true})
	require.NoError(t, c.Prepare(t.Context(), "orders"))
	read := r.reader(typed.On(typed.Define[Placed]("shop.Placed", 0).With(c), keep))

	r.down.Store(true)
	payload, err := r.encode(c, "orders", &Placed{"o-1", 5})
	require.NoError(t, err)
	for _, headers := range [][]string{nil, {millrace.MetaType, "shop.Placed"}} {
		_, err = read(payload, headers...)
		require.ErrorContains(t, err, "503")
		require.False(t, inbox.IsPermanent(err))
	}

	r.down.Store(false)
	r.calls.Store(0)
	var readers sync.WaitGroup
	for range 50 {
		readers.Go(func() {
			got, err := read(payload)
			assert.NoError(t, err)
			assert.Equal(t, Placed{"o-1", 5}, got)
		})
	}
	readers.Wait()
	require.EqualValues(t, 1, r.calls.Load())
}

func TestAvroOfOtherSchemasIsResolvedOrRefused(t *testing.T) {
	r := newRig(t)
	record := func(name, fields string) sr.Schema {
		return sr.Schema{Schema: `{"type": "record", "name": "shop.` + name + `", "fields": [` + fields + `]}`}
	}
	r.SeedSchema("old", 1, 1, record("Placed", `{"name": "gone", "type": "int"}, {"name": "order", "type": "string"}`))
	r.SeedSchema("clash", 1, 2, record("Placed", `{"name": "order", "type": "int"}`))
	r.SeedSchema("viewed", 1, 3, record("Viewed", ``))
	r.SeedSchema("json", 1, 4, sr.Schema{Schema: jsonSchema, Type: sr.TypeJSON})
	read := r.reader(typed.On(typed.Define[Placed]("shop.Placed", 0).With(r.codec(sravro.New, registry.Config{Schema: placedSchema})), keep))

	got, err := read("\x00\x00\x00\x00\x01\x02\x02o")
	require.NoError(t, err)
	require.Equal(t, Placed{"o", 99}, got)
	got, err = read("\x00\x00\x00\x00\x03")
	require.NoError(t, err)
	require.Nil(t, got, "an ignored type")

	for name, payload := range map[string]string{
		"incompatible": "\x00\x00\x00\x00\x02\x02", "cut short": "\x00\x00\x00\x00\x01\x02\x08o", "too long": "\x00\x00\x00\x00\x01\x02\x02oo",
		"another format": "\x00\x00\x00\x00\x04{}", "no frame": "{}", "half a frame": "\x00\x00",
	} {
		_, err := read(payload, millrace.MetaType, "shop.Placed")
		require.ErrorIs(t, err, typed.ErrUnreadable, name)
		require.True(t, inbox.IsPermanent(err), name)
	}
}

func TestProtobufIsRoutedByItsIndexes(t *testing.T) {
	r := newRig(t)
	// The producer's file has another order than the consumer's.
	r.SeedSchema("p", 1, 1, sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; package shop; // message Fake {}
		enum Kind { NONE = 0; } message Cancelled { string order = 1; } message Placed { int64 cents = 2; }`})
	c := r.codec(srproto.New, registry.Config{})
	read := r.reader(
		typed.On(typed.Define[*shoppb.Placed]("shop.Placed", 0).With(c), keep),
		typed.On(typed.Define[*shoppb.Cancelled]("shop.Cancelled", 0).With(c), keep))
	registered, _ := r.GetSchema("p", 1)
	byGUID, err := new(sr.ConfluentHeader).AppendEncodeGUID(nil, registered.GUID, []int{1})
	require.NoError(t, err)

	const frame = "\x00\x00\x00\x00\x01"
	for _, c := range []struct {
		payload, header string
		want            proto.Message
	}{
		{frame + "\x00\x0a\x01o", "", &shoppb.Cancelled{Order: "o"}},
		{frame + "\x02\x00\x0a\x01o", "", &shoppb.Cancelled{Order: "o"}},
		{frame + "\x02\x02\x10\x05", "", &shoppb.Placed{Cents: 5}},
		{"\x10\x05", string(byGUID), &shoppb.Placed{Cents: 5}},
	} {
		got, err := read(c.payload, "__value_schema_id", c.header)
		require.NoError(t, err)
		require.EqualExportedValues(t, c.want, got)
	}
	_, err = read(frame+"\x00\x0a\x01o", millrace.MetaType, "shop.Placed")
	require.ErrorContains(t, err, "holds a shop.Cancelled")
	for _, indexes := range []string{"", "\x02", "\x02\x08", "\x01", "\xfe\xff\xff\xff\x0f\x00", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"} {
		_, err := read(frame + indexes)
		require.ErrorIs(t, err, typed.ErrUnreadable, "%q", indexes)
	}
}

func TestReferencesAreFollowed(t *testing.T) {
	r := newRig(t)
	type wrapper struct {
		Placed Placed `avro:"placed" json:"placed"`
	}
	r.SeedSchema("avro-placed", 1, 1, sr.Schema{Schema: placedSchema})
	r.SeedSchema("json-placed", 1, 2, sr.Schema{Schema: jsonSchema, Type: sr.TypeJSON})
	avro := r.codec(sravro.New, registry.Config{
		Schema:     `{"type": "record", "name": "Wrapper", "fields": [{"name": "placed", "type": "shop.Placed"}]}`,
		References: []sr.SchemaReference{{Name: "shop.Placed", Subject: "avro-placed", Version: 1}}, Register: true,
		Subject: func(string, bool) string { return "Wrapper" },
	})
	json := r.codec(srjson.New, registry.Config{
		Schema:     `{"properties": {"placed": {"$ref": "placed.json"}}}`,
		References: []sr.SchemaReference{{Name: "placed.json", Subject: "json-placed", Version: 1}}, Register: true,
	})
	for _, c := range []codec.Codec{avro, json} {
		payload, err := r.encode(c, "orders", &wrapper{Placed{"o-1", 5}})
		require.NoError(t, err)
		got, err := codec.Decode[wrapper](t.Context(), c, codec.Message{Payload: []byte(payload)})
		require.NoError(t, err)
		require.Equal(t, wrapper{Placed{"o-1", 5}}, got)
	}
	require.True(t, r.SubjectExists("Wrapper"))

	_, err := r.encode(json, "orders", &wrapper{Placed{Order: "secret"}})
	require.ErrorContains(t, err, `/placed/order breaks the JSON Schema's rule "pattern"`)
	require.NotContains(t, err.Error(), "secret")
}

func TestAJSONSchemaReadsNoLocalFile(t *testing.T) {
	r := newRig(t)
	file := filepath.Join(t.TempDir(), "any.json")
	require.NoError(t, os.WriteFile(file, []byte("{}"), 0o600))
	_, err := r.encode(r.codec(srjson.New, registry.Config{Schema: `{"$ref": "file://` + file + `"}`, Register: true}), "orders", &Placed{})
	require.ErrorContains(t, err, "compile the JSON Schema")
}

func TestASchemaIsRegisteredOnlyIfAsked(t *testing.T) {
	r := newRig(t)
	err := r.codec(sravro.New, registry.Config{Schema: "\uFEFF" + placedSchema}).Prepare(t.Context(), "orders")
	require.ErrorContains(t, err, `subject "orders-value": status 404`)
	require.False(t, r.SubjectExists("orders-value"))

	_, err = sravro.New(r.client, registry.Config{Schema: "{"})
	require.ErrorContains(t, err, "Config.Schema")
}
