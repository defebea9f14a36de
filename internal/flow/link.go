package flow

import (
	"context"
	"time"
)

// Link is a consumer's end of one subscription. It travels in the context of Subscribe, and
// so reaches the subscriber through any decorator that passes its context on.
type Link interface {
	// Attach is called before Subscribe returns, and an error from it is that of Subscribe.
	// It reports false if the link belongs to another subscription.
	Attach(group string, log Log) (bool, error)
	// Read is called again and again by a subscriber that has attached a [Rewinder], until
	// ctx ends. It waits until the topic may be read, and then calls read, which must have
	// left its group and ended its messages' contexts when it returns.
	Read(ctx context.Context, read func(context.Context, Replay))
}

// LinkKey is the key under which the context of Subscribe holds a [Link].
type LinkKey struct{}

// Attach attaches a subscription to the link in ctx. It returns nil if there is none.
func Attach(ctx context.Context, group string, log Log) (Link, error) {
	link, _ := ctx.Value(LinkKey{}).(Link)
	if link == nil {
		return nil, nil
	}
	attached, err := link.Attach(group, log)
	if !attached {
		return nil, err
	}
	return link, nil
}

// Log is a topic as one consumer group reads it.
type Log interface {
	// Backlog returns what the whole group has yet to finish.
	Backlog(ctx context.Context) (Backlog, error)
}

// Rewinder is a log that can be read again.
type Rewinder interface {
	Log
	// Rewind returns what to read again: the records from a time on, or all for the zero time,
	// and whatever the group has not read. It changes nothing, and fails while any member of
	// the group reads the topic.
	Rewind(ctx context.Context, since time.Time) (Spans, error)
}

// Backlog is the records that a group has yet to finish.
type Backlog struct {
	Spans Spans
	// Oldest is the time of the oldest event that this member has fetched and not finished, or zero.
	Oldest time.Time
}

// Span is the offsets from From up to, and not including, To.
type Span struct{ From, To int64 }

// Spans has a span for each partition.
type Spans map[int32]Span

// Records counts the offsets in the spans.
func (s Spans) Records() (n int64) {
	for _, span := range s {
		n += max(span.To-span.From, 0)
	}
	return n
}

// Before counts the offsets that come before the ends of other spans.
func (s Spans) Before(other Spans) (n int64) {
	for id, span := range s {
		n += max(min(span.To, other[id].To)-span.From, 0)
	}
	return n
}

// Replay is a handler's latest replay. A subscriber commits its generation with each offset.
// A partition whose committed offset has another generation starts at its span, if it has one.
// So each partition is rewound once, whoever gets it and whenever they crash.
type Replay struct {
	// Generation is zero if there has been none.
	Generation int64
	// Spans is nil once it has finished.
	Spans Spans
}
