// Package outbox stores events in the transaction that makes them true, and
// relays them to a broker.
//
// Writing to a database and then to a broker cannot be made safe: either can
// fail after the other has succeeded. So a [Writer] puts the event in a table, in
// your transaction, where it commits or rolls back with your change:
//
//	var events outbox.Writer
//	err := events.Add(ctx, tx, outbox.Event{Topic: "orders", Key: id, Payload: body})
//
// A [Relay], in the same process or in `millrace relay`, sends what has committed.
// Each event reaches the broker at least once. Events that share a topic and a
// key first arrive in the order in which they were committed. An event that the
// broker refuses is parked, with later events of its key behind it, and tried
// again until it goes through; other keys carry on.
//
// The relay polls the table, or in [ModeWAL] streams it by logical replication.
// An event with a Delay waits until it is due, and [Writer.Cancel] can take it back.
// A [Store] shows what is pending or parked, and retries, discards or resends it.
//
// Use [SQL] for a transaction of database/sql or watermill-sql, and
// [Writer.Publisher] where a Watermill publisher is wanted. Package middleware
// is the other half: it turns "at least once" into one effect.
package outbox
