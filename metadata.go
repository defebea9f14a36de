package millrace

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/wire"
)

// Names in a message's metadata. On Kafka each is a header of the same name,
// except MetaPosition, which is never sent.
const (
	// MetaKey holds the key. Events that share a topic and a key stay in order;
	// events without a key have no order.
	MetaKey = wire.MetaKey // "_millrace_key"
	// MetaTime holds the time at which the event joined the outbox, in
	// [TimeLayout]. For a record of another producer it is the record's timestamp.
	MetaTime = wire.MetaTime // "_millrace_time"
	// MetaType holds the event's type, such as "order.placed".
	MetaType = wire.MetaType // "_millrace_type"
	// MetaVersion holds the version of the payload's schema, in decimal.
	MetaVersion = wire.MetaVersion // "_millrace_version"
	// MetaContentType holds the payload's media type, such as "application/protobuf".
	MetaContentType = wire.MetaContentType // "content-type"
	// MetaAggregateType holds the kind of thing that the key names, such as "order".
	MetaAggregateType = wire.MetaAggregateType // "_millrace_aggregate_type"
	// MetaCorrelationID holds the id shared by all events of one piece of work.
	// Watermill's own CorrelationID middleware uses the same name.
	MetaCorrelationID = wire.MetaCorrelationID // "correlation_id"
	// MetaCausationID holds the id of the event whose handler added this one.
	MetaCausationID = wire.MetaCausationID // "causation_id"
	// MetaPosition holds where a subscriber found the message, as
	// "topic/partition/offset".
	MetaPosition = wire.MetaPosition // "_millrace_position"
)

// HeaderID is the Kafka header that carries the event id. In a Watermill
// message the id is the UUID field, and not metadata.
const HeaderID = wire.HeaderID // "_watermill_message_uuid"

// TimeLayout is the format of [MetaTime]: RFC 3339, written in UTC.
const TimeLayout = wire.TimeLayout

// Key returns the message's key, or "" if it has none.
func Key(msg *message.Message) string { return msg.Metadata[MetaKey] }

// Time returns the message's [MetaTime], or the zero time if that is missing
// or is not a time.
func Time(msg *message.Message) time.Time {
	t, _ := time.Parse(TimeLayout, msg.Metadata[MetaTime])
	return t
}
