// Package wire maps Watermill messages to Kafka records and back, in the same
// way for both Kafka transports.
package wire

import (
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
