// Package drain takes over from Watermill's forwarder on watermill-sql.
//
// A [Drain] reads the forwarder's table from the offset that the forwarder stored,
// and moves each message into the outbox with its id, topic, payload and metadata.
// The relay sends it from there. Run one in place of the forwarder, change your
// code to write to the outbox, and remove it once the old table has nothing left.
//
// The drain and any forwarders that still run share one offset and take turns, so
// a rolling deploy loses nothing. A row that the outbox cannot take becomes a dead
// letter of the consumer [Consumer], and holds back later rows of its key only.
package drain
