package wire

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Record is an event on its way to a broker.
type Record struct {
	ID    string
	Topic string
	// Key is empty for an event without a key.
	Key []byte
	// Payload is nil for a tombstone.
	Payload []byte
	// Headers is all that goes on the wire as a header: the id, the time, the
	// key and the event's own.
	Headers []Header
}

// Header is one name and value of a [Record].
type Header struct {
	Key   string
	Value []byte
}

// ErrRefused marks an error of a publisher as being about the record, and not
// about the broker's health.
var ErrRefused = errors.New("refused by the broker")

// NewRecord returns what is sent for msg. It shares the message's payload.
func NewRecord(topic string, msg *message.Message) Record {
	headers := make([]Header, 1, len(msg.Metadata)+1)
	headers[0] = Header{Key: HeaderID, Value: []byte(msg.UUID)}
	for name, value := range msg.Metadata {
		if name != HeaderID && name != MetaPosition {
			headers = append(headers, Header{Key: name, Value: []byte(value)})
		}
	}
	record := Record{ID: msg.UUID, Topic: topic, Payload: msg.Payload, Headers: headers}
	if key := msg.Metadata[MetaKey]; key != "" {
		record.Key = []byte(key)
	}
	return record
}
