// Package millrace gives a service on Watermill, PostgreSQL and Kafka one
// guarantee: a committed change always announces itself, and each announcement
// takes effect once, in order.
//
// Package service runs all of it from one call. An event passes through four parts, which this
// package's example puts together by hand:
//
//  1. [Migrate] creates the tables, as the service starts.
//  2. An outbox.Writer adds the event in the transaction that makes the change.
//  3. An outbox.Relay sends what has committed to the broker.
//  4. A handler wrapped by package middleware gets a transaction, which commits once
//     for each event. If it fails, the event waits in the inbox and holds back only
//     the events that have its [Key].
//
// Package kafka is the publisher and the subscriber between 3 and 4. Package
// dedup/httpkey has an HTTP request take effect once, saga runs work that spans
// services, and millracetest tests a service on a real database.
//
// This package holds what those share: the migrations, the names of the metadata
// that travels with an event, and the [IdempotencyKey] for calls that no transaction
// can take back.
package millrace
