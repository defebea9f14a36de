// Package cloudevents is the codec for CloudEvents 1.0 on Kafka. It reads both the binary
// and the structured mode, and writes either. A consumer of a partner's topic also sets
// middleware.Config.ID to [ID].
package cloudevents

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox"
)

// Codec wraps a value as the data of a CloudEvent. The zero value reads JSON data.
//
// An event that it writes has the id and the type of its outbox.Event, and the present
// time. Give it further attributes as headers of that event, such as "ce_subject".
type Codec struct {
	// Source says where events come from, as a URI reference such as "/shop/orders".
	// Writing needs it.
	Source string
	// Structured writes the attributes and the data as one JSON payload. Otherwise the
	// attributes are headers and the data is the payload, which is the binary mode.
	Structured bool
	// Data is the codec of the data; JSON if nil.
	Data codec.Codec
}

// In the binary mode, an attribute's header is its name after this prefix.
const prefix = "ce_"

func (c Codec) data() codec.Codec {
	if c.Data == nil {
		return codec.JSON{}
	}
	return c.Data
}

// Encode implements [codec.Codec].
func (c Codec) Encode(ctx context.Context, msg codec.Message, value any) (codec.Message, error) {
	if c.Source == "" || msg.Type == "" {
		return msg, errors.New("cloudevents: writing needs Codec.Source and a type")
	}
	msg, err := c.data().Encode(ctx, msg, value)
	if err != nil {
		return msg, err
	}
	if msg.ID == "" {
		msg.ID = outbox.NewID()
	}
	headers := make(map[string]string, len(msg.Headers)+5)
	maps.Copy(headers, msg.Headers)
	if err := checkAttributes(headers); err != nil {
		return msg, fmt.Errorf("cloudevents: %w", err)
	}
	if headers[prefix+"time"] == "" {
		headers[prefix+"time"] = time.Now().UTC().Format(time.RFC3339Nano)
	}
	headers[prefix+"specversion"] = "1.0"
	headers[prefix+"id"] = msg.ID
	headers[prefix+"source"] = c.Source
	headers[prefix+"type"] = msg.Type
	msg.Headers = headers
	if c.Structured {
		return toStructured(msg), nil
	}
	return msg, nil
}

// Identify implements [codec.Identifier] with the attribute "type".
func (c Codec) Identify(_ context.Context, msg codec.Message) (codec.Message, error) {
	e, err := read(msg, nil)
	if errors.Is(err, errNoEvent) {
		return msg, nil
	}
	if err != nil {
		return msg, err
	}
	msg = e.unwrap(msg)
	msg.Type = e.eventType
	return msg, nil
}

// Decode implements [codec.Codec]. An event without data can be read only as a struct{}.
func (c Codec) Decode(ctx context.Context, msg codec.Message, into any) error {
	if !msg.Unwrapped {
		e, err := read(msg, nil)
		if err != nil {
			return err
		}
		msg = e.unwrap(msg)
	}
	if _, wantsNone := into.(*struct{}); wantsNone {
		return nil
	}
	if msg.Payload == nil {
		return errors.New("cloudevents: the event has no data; declare its type as struct{}")
	}
	return c.data().Decode(ctx, msg, into)
}

// ID is a dedup.IDFunc. It returns an event's source and id together, since an id is unique
// only within its source. A tombstone that is no CloudEvent is known by its position.
func ID(msg *message.Message) (string, error) {
	e, err := read(received(msg), nil)
	switch {
	case errors.Is(err, errNoEvent) && len(msg.Payload) == 0:
		return dedup.FromHeader(prefix + "id")(msg)
	case err != nil:
		return "", fmt.Errorf("%w: %w", dedup.ErrNoID, err)
	case e.source == "":
		return "", fmt.Errorf("%w: the CloudEvent has no source", dedup.ErrNoID)
	case wire.IsUnsetID(e.id):
		return "", fmt.Errorf("%w: the CloudEvent's id is %.50q", dedup.ErrNoID, e.id)
	}
	// The quotes say where the source ends, whatever is in it.
	return strconv.Quote(e.source) + " " + e.id, nil
}

// Attributes returns an event's attributes and extensions by name, such as "subject", in
// either mode. In a typed handler, give it typed.Message(ctx).
func Attributes(msg *message.Message) (map[string]string, error) {
	attributes := map[string]string{}
	if _, err := read(received(msg), attributes); err != nil {
		return nil, err
	}
	return attributes, nil
}

func received(msg *message.Message) codec.Message {
	return codec.Message{ContentType: wire.ContentType(msg.Metadata), Headers: msg.Metadata, Payload: msg.Payload}
}
