// Package protobuf is the codec for Protocol Buffers in their binary form. For topics that
// use Confluent Schema Registry, see package srproto.
package protobuf

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/wire"
)

const contentType = "application/protobuf"

// Codec is for types that protoc-gen-go has generated, declared as pointers: *pb.Order.
type Codec struct{}

// Encode implements [codec.Codec].
func (Codec) Encode(_ context.Context, msg codec.Message, value any) (codec.Message, error) {
	m, err := asMessage(value)
	if err != nil {
		return msg, err
	}
	msg.ContentType = contentType
	// A message whose fields are all zero has no bytes. Only a nil one gives nil.
	msg.Payload, err = proto.Marshal(m)
	if err == nil && msg.Payload == nil {
		err = fmt.Errorf("protobuf: the %T is nil", value)
	}
	return msg, err
}

// Decode implements [codec.Codec].
func (Codec) Decode(_ context.Context, msg codec.Message, into any) error {
	m, err := asMessage(into)
	switch {
	case err != nil:
		return err
	case msg.Payload == nil:
		return errors.New("protobuf: the message is a tombstone")
	case msg.ContentType != contentType && wire.IsJSON(msg.ContentType):
		// Some JSON is also valid protobuf, with no field that the reader knows.
		return fmt.Errorf("protobuf: the content type is %.80q", msg.ContentType)
	case len(msg.Payload) > 0 && msg.Payload[0] == 0:
		return errors.New("protobuf: the payload starts with a zero byte; if it is framed for a schema registry, use package srproto")
	}
	return proto.Unmarshal(msg.Payload, m)
}

func asMessage(value any) (proto.Message, error) {
	m, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("protobuf: %T is not a generated message", value)
	}
	return m, nil
}
