package wire

import (
	"bytes"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/headers"
)

// Received is a record read from Kafka.
type Received struct {
	Key string
	// Payload is the only part that shares memory with the fetch that brought the record.
	Payload []byte
	// metadata holds the headers, and then what a subscriber adds, packed by
	// [headers.Append]. One string is one allocation, and gives the garbage collector
	// nothing to follow, however many records are read ahead.
	metadata string
	entries  int
}

// Size returns the bytes that the record holds.
func (r *Received) Size() int { return len(r.metadata) + len(r.Payload) }

// UUID returns that of the record's message.
func (r *Received) UUID() (id string) {
	for rest := r.metadata; rest != ""; {
		var name, value string
		name, rest = headers.CutString(rest)
		value, rest = headers.CutString(rest)
		if name == HeaderID {
			id = value
		}
	}
	return id
}

// smallMap is how many entries a map takes before it first grows.
const smallMap = 8

// CopyTo fills a new message. Nothing that a handler does to it shows in the next.
func (r *Received) CopyTo(msg *message.Message) {
	msg.Payload = bytes.Clone(r.Payload)
	if r.entries > smallMap {
		msg.Metadata = make(message.Metadata, r.entries)
	}
	for rest := r.metadata; rest != ""; {
		var name, value string
		name, rest = headers.CutString(rest)
		value, rest = headers.CutString(rest)
		if name == HeaderID {
			msg.UUID = value
		} else {
			msg.Metadata[name] = value
		}
	}
}

// Origin is where a record was found.
type Origin struct {
	Topic     string
	Partition int32
	Offset    int64
	// Timestamp is the record's own, which a producer or the broker has set.
	Timestamp time.Time
}

// Decoder makes a [Received] of each record in turn: call Header for each of its
// headers, and then Record. The zero value is ready to use.
type Decoder struct {
	packed  []byte
	entries int
	// hasTime is whether a header gives the event's time. That outranks the record's
	// timestamp, which is new for each copy of an event on a LogAppendTime topic.
	hasTime bool
}

// Header adds a header to the next record. Of a repeated name, the last wins.
func (d *Decoder) Header(name string, value []byte) {
	d.packed = headers.Append(d.packed, name, value)
	if name != HeaderID {
		d.entries++
	}
	if name == MetaTime {
		d.hasTime = len(value) > 0
	}
}

// Record returns the record, with its key, time and position as metadata.
func (d *Decoder) Record(origin Origin, key, payload []byte) Received {
	var text [128]byte
	if !d.hasTime {
		stamp := time.UnixMilli(origin.Timestamp.UnixMilli()).UTC()
		formatted := stamp.AppendFormat(text[:0], TimeLayout)
		d.Header(MetaTime, formatted)
		d.Header(MetaRecordTime, formatted)
	}
	position := append(text[:0], origin.Topic...)
	position = strconv.AppendInt(append(position, '/'), int64(origin.Partition), 10)
	position = strconv.AppendInt(append(position, '/'), origin.Offset, 10)
	d.Header(MetaPosition, position)
	if len(key) > 0 {
		d.Header(MetaKey, key)
	}

	r := Received{metadata: string(d.packed), entries: d.entries, Payload: payload}
	// The key was packed last.
	r.Key = r.metadata[len(r.metadata)-len(key):]
	*d = Decoder{packed: d.packed[:0]}
	return r
}
