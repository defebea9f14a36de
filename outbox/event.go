package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/cause"
	"github.com/millrace-go/millrace/internal/headers"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// MaxEventBytes is the limit on an event's payload and headers together, with
// each header counted as its name, its value and 8 bytes. A key's bytes past the
// first 1,024 count twice, as it is also sent as a header. The limit leaves room
// for the rest within the 1 MB that Kafka and its clients take by default.
const MaxEventBytes = 990_000

// The enqueue function in SQL holds events to the same limits.
const (
	maxIDBytes = 255
	maxHeaders = 1000
)

// lastDelivery is the last time that RFC 3339 can show. Far enough past it, pgx wraps
// a time around, perhaps into the past.
var lastDelivery = time.Date(9999, 12, 31, 23, 59, 59, 999_999_999, time.UTC)

// ErrInvalidEvent is wrapped by the error for an event that cannot be stored as
// it is. Nothing was written, and the transaction is still usable.
var ErrInvalidEvent = cause.ErrInvalidEvent

// Event is something that happened, to be announced on a topic.
type Event struct {
	// ID is what consumers recognise a repeat by. If empty it is a [NewID].
	ID string
	// Topic is required.
	Topic string
	// Key orders the event among those of its topic that have the same key.
	// Events without one have no order. It may be any bytes.
	Key string
	// Payload reaches the broker byte for byte. Nil is a Kafka tombstone.
	Payload []byte

	// Type, Version, ContentType, AggregateType and CorrelationID travel as the headers
	// that package millrace names. Inside a handler, CorrelationID defaults to that of
	// the message being handled.
	Type          string
	Version       int
	ContentType   string
	AggregateType string
	CorrelationID string
	// Headers holds any others. The metadata of a received message may be given
	// as it is: its time and position are left behind, and the fields above win.
	Headers map[string]string

	// DeliverAt or Delay holds the event back until that time, or for that long
	// by the database's clock. Until then [Writer.Cancel] can take it back.
	DeliverAt time.Time
	Delay     time.Duration
}

// NewID returns a UUIDv7, which sorts by the time it was made.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// row is an event as the tables hold it.
type row struct {
	id, topic, key   string
	headers, payload []byte
	deliverAt        time.Time
	delay            time.Duration
}

func (r row) delayed() bool { return r.delay > 0 || !r.deliverAt.IsZero() }

// size is what counts towards MaxEventBytes.
func (r row) size() int {
	return len(r.payload) + len(r.headers) + 2*max(len(r.key)-eventlog.ShortKeyBytes, 0)
}

func (e *Event) row(from cause.Cause) (row, error) {
	r := row{
		id: e.ID, topic: e.Topic, key: cmp.Or(e.Key, e.Headers[millrace.MetaKey]),
		payload: e.Payload, deliverAt: e.DeliverAt, delay: max(e.Delay, 0),
	}
	if r.id == "" {
		r.id = NewID()
	}
	var err error
	if r.headers, err = e.packHeaders(from); err != nil {
		return r, err
	}
	switch size := r.size(); {
	case r.topic == "":
		return r, errors.New("it has no topic")
	case eventlog.TrimTopic(r.topic) != r.topic:
		return r, errors.New("its topic starts or ends with white space")
	case size > MaxEventBytes:
		return r, fmt.Errorf("its payload, headers and key take %d bytes, over the limit of %d; store the data elsewhere and send a reference", size, MaxEventBytes)
	case e.Delay != 0 && !e.DeliverAt.IsZero():
		return r, errors.New("it has both DeliverAt and Delay; set one")
	case e.DeliverAt.Before(time.Time{}) || e.DeliverAt.After(lastDelivery):
		return r, errors.New("its DeliverAt is outside the years 1 to 9999")
	}
	return r, cmp.Or(checkText("topic", r.topic, eventlog.MaxTopicBytes), checkText("id", r.id, maxIDBytes))
}

func checkText(field, text string, limit int) error {
	if len(text) > limit {
		return fmt.Errorf("its %s is over the limit of %d bytes", field, limit)
	}
	if !pg.IsText(text) {
		return fmt.Errorf("its %s must be UTF-8 without NUL; encode other bytes as hex or base64", field)
	}
	return nil
}

func (e *Event) packHeaders(from cause.Cause) ([]byte, error) {
	var version string
	if e.Version != 0 {
		version = strconv.Itoa(e.Version)
	}
	named := [...]struct{ name, value string }{
		{millrace.MetaType, e.Type},
		{millrace.MetaVersion, version},
		{millrace.MetaContentType, e.ContentType},
		{millrace.MetaAggregateType, e.AggregateType},
		{millrace.MetaCorrelationID, cmp.Or(e.CorrelationID, e.Headers[millrace.MetaCorrelationID], from.CorrelationID)},
		{millrace.MetaCausationID, from.ID},
	}
	// Room for a few short headers, which spares most events all growing.
	packed, count := make([]byte, 0, 64*min(len(e.Headers), maxHeaders)), 0
	for _, h := range named {
		if h.value != "" {
			packed, count = headers.Append(packed, h.name, h.value), count+1
		}
	}
others:
	for name, value := range e.Headers {
		switch name {
		case "":
			return nil, errors.New("a header has no name")
		case millrace.HeaderID:
			return nil, fmt.Errorf("the header %s is reserved; set ID", name)
		case millrace.MetaKey, millrace.MetaTime, millrace.MetaPosition:
			continue
		}
		for _, h := range named {
			if h.name == name && h.value != "" {
				continue others
			}
		}
		packed, count = headers.Append(packed, name, value), count+1
	}
	if count > maxHeaders {
		return nil, fmt.Errorf("it has %d headers, over the limit of %d", count, maxHeaders)
	}
	return packed, nil
}
