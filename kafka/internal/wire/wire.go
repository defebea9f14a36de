// Package wire maps Watermill messages to Kafka records and back, in the same
// way for both Kafka transports.
package wire

import (
	"bytes"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/outbox"
)

// Record returns what is sent for msg. It shares the message's payload.
func Record(topic string, msg *message.Message) outbox.Record {
	headers := make([]outbox.Header, 1, len(msg.Metadata)+1)
	headers[0] = outbox.Header{Key: millrace.HeaderID, Value: []byte(msg.UUID)}
	for name, value := range msg.Metadata {
		if name != millrace.HeaderID && name != millrace.MetaPosition {
			headers = append(headers, outbox.Header{Key: name, Value: []byte(value)})
		}
	}
	record := outbox.Record{ID: msg.UUID, Topic: topic, Payload: msg.Payload, Headers: headers}
	if key := millrace.Key(msg); key != "" {
		record.Key = []byte(key)
	}
	return record
}

// Header is one header of a [Received] record.
type Header struct{ Name, Value string }

// Received is a record read from Kafka.
type Received struct {
	Topic     string
	Partition int32
	Offset    int64
	Timestamp time.Time
	Key       string
	Headers   []Header
	Payload   []byte
}

// Message returns a new message each time, so that nothing a handler did to one
// delivery shows in the next.
func (r *Received) Message() *message.Message {
	msg := message.NewMessage("", bytes.Clone(r.Payload))
	for _, header := range r.Headers {
		if header.Name == millrace.HeaderID {
			msg.UUID = header.Value
		} else {
			msg.Metadata[header.Name] = header.Value
		}
	}
	if r.Key != "" {
		msg.Metadata[millrace.MetaKey] = r.Key
	}
	if msg.Metadata[millrace.MetaTime] == "" {
		msg.Metadata[millrace.MetaTime] = r.Timestamp.UTC().Format(millrace.TimeLayout)
	}
	msg.Metadata[millrace.MetaPosition] = r.position()
	return msg
}

func (r *Received) position() string {
	b := append(make([]byte, 0, 128), r.Topic...)
	b = strconv.AppendInt(append(b, '/'), int64(r.Partition), 10)
	return string(strconv.AppendInt(append(b, '/'), r.Offset, 10))
}
