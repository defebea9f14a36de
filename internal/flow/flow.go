// Package flow lets a consumer ask more of a subscriber than Watermill's interface
// can: more messages in flight, and several messages of one key at a time.
//
// A "key" here is a Kafka key within its partition. The keyless records of a
// partition count as one key. A subscriber that sends one message of a partition at a
// time counts the whole partition as one key, and ignores Widen and Next.
//
// # The subscriber promises
//
//   - It delivers a key's messages in order. It sends one only when the one before it
//     has been acked, or [Delivery.Next] has been called for that one. So at most one
//     message of a key is on its way to the consumer.
//   - After a Nack it sends no more of that key until every message of the key that
//     is out has been acked or nacked. It then waits a little, and starts again from
//     the nacked message. All later ones come again too, even if they were acked.
//   - Every message that is out counts against the limit that [Delivery.Widen] raises.
//     One key gets at most seven eighths of what the other keys leave of that limit.
//     A consumer that gathers a batch must not wait without end for the batch to fill.
//   - When it gives up a partition it stops sending, and gives the messages that are
//     out some time to finish. It then nacks the rest itself, each key's in order,
//     and ends their contexts. A rebalance waits for that, so a consumer that cannot
//     work should leave messages in the channel, or nack them, and not hold them.
//
// # A consumer that calls Next promises
//
//   - It settles the messages of one [Delivery.Order] in the order in which they came.
//   - When it nacks one, it nacks all later ones of that Order that it holds, and
//     lets none of them take effect.
//   - It nacks a message that is [Delivery.Stale] when it arrives. If it asks under the
//     lock that it holds for the rule above, no message slips between the two rules,
//     and it need not remember which keys were nacked.
//
// A consumer that never calls Next has one message of a key at a time, and nothing
// to promise.
package flow

import (
	"context"
	"sync/atomic"
)

// Delivery is the subscriber's side of one message that is out. Its methods are
// safe for concurrent use and never wait for the consumer.
type Delivery interface {
	// Widen lets the subscription have up to n messages out. It never lowers the
	// limit, and does nothing if the user has set one. Repeating it is cheap.
	Widen(n int)
	// Next says that the message is queued in order, so that the next one of its key
	// may be sent before this one is acked. It does nothing the second time, or once
	// the message is settled.
	Next()
	// Order identifies the message's key, uniquely in this process. Messages of a key
	// that are out together have the same Order. Later ones may have another.
	Order() uint64
	// Stale reports whether the message before this one, of the same key, was nacked
	// after it had let this one be sent. It is true as soon as that Nack has returned.
	Stale() bool
	// Upcoming returns up to n messages of the same Order that are next to be sent.
	Upcoming(n int) []Upcoming
	// Drains reports whether, on shutdown, the message's context ends only after its
	// handler has had time to finish.
	Drains() bool
}

// Upcoming is a message that has not been sent yet.
type Upcoming struct{ UUID, Key string }

// ContextKey is the key under which a message's context holds its [Delivery].
type ContextKey struct{}

// From returns the Delivery in a message's context, or nil if the message's
// subscriber offers none.
func From(ctx context.Context) Delivery {
	delivery, _ := ctx.Value(ContextKey{}).(Delivery)
	return delivery
}

var lastOrder atomic.Uint64

// NewOrder returns a value for [Delivery.Order] that no subscriber has used.
func NewOrder() uint64 { return lastOrder.Add(1) }
