package outbox

import (
	"context"
	"errors"
	"time"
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
var ErrRefused = errors.New("refused by the broker")

// TopicInfo is what a broker says about a topic. kafka.Publisher supplies it.
type TopicInfo struct {
	Name string
	// Missing: it does not exist. Err is any other reason for which the rest is not known.
	Missing bool
	Err     error
	// Replicas is the least that any partition has, and MinInSync how many must have
	// a record before it is acknowledged.
	Replicas, MinInSync int
	// UncleanElection: a replica that lacks acknowledged records may become the leader.
	UncleanElection bool
	// MaxBytes is the limit on a record's size, and PublisherMaxBytes the publisher's own.
	MaxBytes, PublisherMaxBytes int
	Compacted                   bool
	// Retention is negative if records are kept for ever.
	Retention time.Duration
}
