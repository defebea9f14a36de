// Package registry is the codec for Confluent Schema Registry's wire format: a zero byte,
// the schema's id in four big-endian bytes, for protobuf the message's indexes, and the value.
// It also reads records whose schema id or GUID is in a header.
//
// Make a [Codec] with package sravro, srproto or srjson.
package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/wire"
)

// Config describes the schema of one type.
type Config struct {
	// Schema is the text of the schema that values are written with. If it is empty, protobuf
	// and JSON Schema use the subject's latest version, as of the first write.
	Schema string
	// References are the registered schemas that Schema imports.
	References []sr.SchemaReference
	// Register adds Schema to a subject that lacks it. Otherwise it must be there already.
	Register bool
	// Subject names the subject of a topic's values or keys. If nil, it is the topic with
	// "-value" or "-key".
	Subject func(topic string, key bool) string
}

// Format is Avro, protobuf or JSON Schema. Each has a package under this one.
type Format interface {
	Type() sr.SchemaType
	// Compile prepares the schema that records are written with. own is that of the [Config].
	Compile(written, own Source) (Schema, error)
}

// Source is the text of a schema, with all that it refers to.
type Source struct {
	Text string
	// Imports come each after those that it needs.
	Imports []Import
}

// Import is the text of a schema that another refers to by Name.
type Import struct{ Name, Text string }

// Schema writes and reads what follows a schema's id.
type Schema interface {
	Append(frame []byte, value any) ([]byte, error)
	Decode(body []byte, into any) error
	// TypeName returns the name of the type in body, or "" if the schema gives none.
	TypeName(body []byte) (string, error)
}

// Codec asks the registry once about each schema and each subject, and remembers the answer.
// A failed call is not remembered, and its error is codec.Temporary.
type Codec struct {
	client *sr.Client
	format Format
	cfg    Config
	// readers has the schemas that records name, and writers that of each destination.
	readers cache[schemaID, Schema]
	writers cache[destination, writer]
}

// New returns a codec for a format. It does not call the registry.
func New(client *sr.Client, format Format, cfg Config) (*Codec, error) {
	cfg.Schema = strings.TrimPrefix(cfg.Schema, "\uFEFF")
	switch {
	case client == nil:
		return nil, errors.New("registry: the client is nil")
	case cfg.Register && cfg.Schema == "":
		return nil, errors.New("registry: Register needs a Schema")
	}
	c := &Codec{client: client, format: format, cfg: cfg}
	c.readers.load = c.findReader
	c.writers.load = c.findWriter
	return c, nil
}

// The headers in which newer producers may name the schema, in place of the frame.
const (
	valueHeader = "__value_schema_id"
	keyHeader   = "__key_schema_id"
)

// Prepare finds the schema for the values of each topic. Call it at start-up, so that no
// write has to wait for the registry while its transaction is open.
func (c *Codec) Prepare(ctx context.Context, topics ...string) error {
	return c.prepare(ctx, topics, false)
}

// PrepareKeys is [Codec.Prepare] for [Codec.EncodeKey].
func (c *Codec) PrepareKeys(ctx context.Context, topics ...string) error {
	return c.prepare(ctx, topics, true)
}

func (c *Codec) prepare(ctx context.Context, topics []string, key bool) error {
	for _, topic := range topics {
		if _, err := c.writers.get(ctx, destination{topic, key}); err != nil {
			return err
		}
	}
	return nil
}

// Encode implements [codec.Codec].
func (c *Codec) Encode(ctx context.Context, msg codec.Message, value any) (_ codec.Message, err error) {
	// Among the headers of a received message, this one would outrank the frame.
	if _, stale := msg.Headers[valueHeader]; stale {
		msg.Headers = maps.Clone(msg.Headers)
		delete(msg.Headers, valueHeader)
	}
	msg.Payload, err = c.encode(ctx, destination{msg.Topic, false}, value)
	return msg, err
}

// EncodeKey returns a key for an outbox.Event. The schema's id is part of it, so under a
// new version of the schema it is another key, in its own order and perhaps partition.
func (c *Codec) EncodeKey(ctx context.Context, topic string, value any) (string, error) {
	key, err := c.encode(ctx, destination{topic, true}, value)
	return string(key), err
}

func (c *Codec) encode(ctx context.Context, to destination, value any) ([]byte, error) {
	w, err := c.writers.get(ctx, to)
	if err != nil {
		return nil, err
	}
	// The frame has no room to spare, so appending copies it.
	framed, err := w.schema.Append(w.frame, value)
	if err != nil {
		return nil, fmt.Errorf("registry: %w", err)
	}
	return framed, nil
}

// Decode implements [codec.Codec].
func (c *Codec) Decode(ctx context.Context, msg codec.Message, into any) error {
	return c.decode(ctx, msg.Headers[valueHeader], msg.Payload, into)
}

// DecodeKey reads a message's key into a pointer.
func (c *Codec) DecodeKey(ctx context.Context, msg *message.Message, into any) error {
	return c.decode(ctx, msg.Metadata[keyHeader], []byte(msg.Metadata[wire.MetaKey]), into)
}

func (c *Codec) decode(ctx context.Context, header string, framed []byte, into any) error {
	schema, body, err := c.open(ctx, header, framed)
	if err != nil {
		return err
	}
	if err := schema.Decode(body, into); err != nil {
		return fmt.Errorf("registry: %w", err)
	}
	return nil
}

// Identify implements [codec.Identifier] with the full name of an Avro record or a protobuf
// message, or with the title of a JSON Schema.
func (c *Codec) Identify(ctx context.Context, msg codec.Message) (codec.Message, error) {
	schema, body, err := c.open(ctx, msg.Headers[valueHeader], msg.Payload)
	if errors.Is(err, errNotFramed) || errors.Is(err, errOtherFormat) {
		return msg, nil
	}
	if err == nil {
		msg.Type, err = schema.TypeName(body)
	}
	return msg, err
}

var errNotFramed = errors.New("registry: the record does not start with a zero byte and a schema id")

// open returns a record's schema, and all that follows the schema's id.
func (c *Codec) open(ctx context.Context, header string, framed []byte) (schema Schema, body []byte, err error) {
	var id schemaID
	var wireFormat sr.ConfluentHeader
	if header == "" {
		id.number, body, err = wireFormat.DecodeID(framed)
	} else {
		// Protobuf's indexes are then in the header too.
		id.number, id.guid, body, err = wireFormat.DecodeIDOrGUID([]byte(header))
		body = append(body, framed...)
	}
	if err != nil || framed == nil {
		return nil, nil, errNotFramed
	}
	schema, err = c.readers.get(ctx, id)
	if err == nil && schema == nil {
		err = fmt.Errorf("%w: schema %v is not %v", errOtherFormat, id, c.format.Type())
	}
	return schema, body, err
}

var errOtherFormat = errors.New("registry: the record is in another format")
