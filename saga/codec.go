package saga

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox"
)

// A codec writes headers as well as a payload, and a result must keep both while it is
// stored. So inside this package such a value is packed: packedMark, then the payload and
// the headers as one more header. JSON is left as it is, and never starts with the mark.
const packedMark = "\xffpacked"

// pack takes headers from [headers.Pack].
func pack(packedHeaders, payload []byte) []byte {
	return headers.Append([]byte(packedMark), payload, packedHeaders)
}

func unpack(value []byte) (h map[string]string, payload []byte) {
	if fields, packed := bytes.CutPrefix(value, []byte(packedMark)); packed {
		for payload, packedHeaders := range headers.All(fields) {
			return headers.Unpack(packedHeaders), payload
		}
	}
	return nil, value
}

// withValue sets the payload of a command or a reply. The saga's own headers win over a codec's.
func withValue(e outbox.Event, value []byte) outbox.Event {
	h, payload := unpack(value)
	if h != nil {
		maps.Copy(h, e.Headers)
		e.Headers = h
	}
	e.Payload = payload
	return e
}

// codecHeaders packs the headers of a reply that its codec may have written.
func codecHeaders(all map[string]string) (packed []byte) {
	for name, value := range all {
		switch {
		case strings.HasPrefix(name, "saga_"), strings.HasPrefix(name, "_millrace_"):
		case name == millrace.MetaCorrelationID, name == millrace.MetaCausationID, name == "traceparent", name == "tracestate":
		default:
			packed = headers.Append(packed, name, value)
		}
	}
	return packed
}

// format is how a command's requests or results travel.
type format[T any] struct {
	// what names the value in errors, and typeName names it to the codec.
	what, typeName string
	// codec is nil for JSON.
	codec codec.Codec
}

func newFormat[T any](what, typeName string, c codec.Codec) format[T] {
	if _, none := any((*T)(nil)).(*None); none {
		c = nil
	}
	return format[T]{what, typeName, c}
}

func (cmd Command[Req, Res]) requests() format[Req] {
	return newFormat[Req]("the command "+cmd.Name, cmd.Name, cmd.Codec)
}

func (cmd Command[Req, Res]) results() format[Res] {
	c := cmd.ResultCodec
	if c == nil {
		c = cmd.Codec
	}
	return newFormat[Res]("the result of "+cmd.Name, cmd.Name+".result", c)
}

// encode returns JSON, or else a packed value.
func (f format[T]) encode(ctx context.Context, topic string, value T) ([]byte, error) {
	if f.codec == nil {
		return encode(f.what, new(value))
	}
	msg, err := codec.Encode(ctx, f.codec, codec.Message{Topic: topic, Type: f.typeName}, value)
	if err != nil {
		err = fmt.Errorf("encode %s: %w", f.what, err)
		if !codec.IsTemporary(err) {
			err = inbox.Permanent(err)
		}
		return nil, err
	}
	h := map[string]string{}
	maps.Copy(h, msg.Headers)
	if msg.ContentType != "" {
		h[millrace.MetaContentType] = msg.ContentType
	}
	packed := pack(headers.Pack(h), msg.Payload)
	if len(packed) > MaxBytes {
		return nil, inbox.Permanent(fmt.Errorf("%s takes %d bytes, over the limit of %d", f.what, len(packed), MaxBytes))
	}
	return packed, nil
}

// decode takes a received payload with its headers. As with JSON, its error is not permanent.
func (f format[T]) decode(ctx context.Context, h map[string]string, payload []byte) (T, error) {
	if f.codec == nil {
		return decode[T](f.what, payload)
	}
	value, err := codec.Decode[T](ctx, f.codec, codec.Message{Type: f.typeName, ContentType: wire.ContentType(h), Headers: h, Payload: payload})
	if err != nil {
		return value, fmt.Errorf("decode %s: %w", f.what, err)
	}
	return value, nil
}

// decodeStored takes what encode returns.
func (f format[T]) decodeStored(ctx context.Context, value []byte) (T, error) {
	h, payload := unpack(value)
	return f.decode(ctx, h, payload)
}
