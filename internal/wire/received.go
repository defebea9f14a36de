package wire

import (
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
)

// Received is a record read from Kafka.
type Received struct {
	Topic     string
	Partition int32
	Offset    int64
	// Timestamp is in Unix milliseconds.
	Timestamp int64
	Key       string
	// Headers is what [headers.Append] made of them. As one string they give the
	// garbage collector nothing to follow, however many records are read ahead.
	Headers     string
	HeaderCount int
	Payload     []byte
}

// smallMap is how many entries a map takes before it first grows.
const smallMap = 8

// Message returns a new message, which shares the record's payload.
func (r *Received) Message() *message.Message {
	msg := message.NewMessage("", r.Payload)
	if r.HeaderCount > smallMap {
		msg.Metadata = make(message.Metadata, r.HeaderCount+2)
	}
	for rest := r.Headers; rest != ""; {
		var name, value string
		name, rest = headers.CutString(rest)
		value, rest = headers.CutString(rest)
		if name == HeaderID {
			msg.UUID = value
		} else {
			msg.Metadata[name] = value
		}
	}
	if r.Key != "" {
		msg.Metadata[MetaKey] = r.Key
	}
	if msg.Metadata[MetaTime] == "" {
		msg.Metadata[MetaTime] = time.UnixMilli(r.Timestamp).UTC().Format(TimeLayout)
	}
	msg.Metadata[MetaPosition] = r.position()
	return msg
}

func (r *Received) position() string {
	b := append(make([]byte, 0, 128), r.Topic...)
	b = strconv.AppendInt(append(b, '/'), int64(r.Partition), 10)
	return string(strconv.AppendInt(append(b, '/'), r.Offset, 10))
}
