// Package dedup recognises an event that has been handled before.
//
// Brokers deliver at least once. A consumer gets one effect from that by
// claiming the event's id, as a row of processed_events, in the transaction that
// has the effect: both commit or neither does, and a second claim waits for the
// first and then finds it there.
//
// Package middleware does this for Watermill handlers, and takes an [IDFunc] from
// here when a producer keeps its ids somewhere else than Watermill does. [Claims]
// is for work that comes by another way.
package dedup
