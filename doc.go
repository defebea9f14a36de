// Package millrace gives a service on Watermill, PostgreSQL and Kafka one
// guarantee: a committed change always announces itself, and each announcement
// takes effect once, in order.
//
// This package holds what the others share: [Migrate], which creates the
// tables, and the names of the metadata that travels with an event. The work
// is done elsewhere:
//
//   - outbox stores events in your transaction and relays them to a broker.
//   - kafka is a Watermill publisher and subscriber that keep each key in order.
//   - middleware makes a Watermill handler take effect once.
//   - inbox keeps the messages that a handler fails on.
package millrace
