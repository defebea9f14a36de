package outbox

import (
	"context"

	"github.com/millrace-go/millrace/internal/wire"
)

// Record is an event on its way to a broker: its ID, Topic, Key, Payload and Headers.
// Key is empty for an event without a key, and Payload is nil for a tombstone. Headers
// is all that goes on the wire as a header: the id, the time, the key and the event's own.
type Record = wire.Record

// Header is one Key and Value in a [Record].
type Header = wire.Header

// BatchPublisher is a publisher that takes many records at once. The relay
// uses it in place of Publish when its publisher has it, as kafka.Publisher does.
type BatchPublisher interface {
	// PublishBatch sends records and returns nil once the broker has acknowledged
	// them all. Otherwise it returns one error for each record: nil for those
	// acknowledged, one that wraps [ErrRefused] for those that the broker will not
	// take, and any other for those worth sending again.
	//
	// Records that share a topic and a key arrive in the order given, and none
	// arrives unless all before it have. PublishBatch returns promptly once ctx
	// ends, changes no record, and may be called concurrently.
	PublishBatch(ctx context.Context, records []Record) []error
}

// ErrRefused marks an error of a publisher as being about the record (its size,
// its topic, a permission) and not about the broker's health. The relay parks
// such an event at once and moves on.
var ErrRefused = wire.ErrRefused

// TopicInfo is what a broker says about a topic. kafka.Publisher supplies it.
type TopicInfo = wire.TopicInfo
