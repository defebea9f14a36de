// Package kafka is a Watermill Publisher and Subscriber on franz-go, with safe
// settings that cannot be turned off.
//
// # Publishing
//
// A [Publisher] writes idempotently and waits for all in-sync replicas. A
// message's millrace.MetaKey is its Kafka key: messages that share one arrive
// in order, and none arrives unless all before it in the call have. Give a
// Publisher to the outbox relay, which sends it thousands of events at a time.
//
// An error that wraps outbox.ErrRefused is about the message: its size, its
// topic or a permission. Any other error is about the brokers, and the message
// may or may not have arrived.
//
// # Consuming
//
// A [Subscriber] keeps many keys of a partition in flight and one message of each
// key, so handlers run in parallel even on one partition:
//
//	partition 0:  a1 b1 a2 c1 b2    in flight: a1 b1 c1    waiting: a2 b2
//
// Records without a key are delivered one at a time, in the partition's order. A
// nacked message comes again after a growing delay, and holds back only its key.
// An offset is committed once all before it are acked, so delivery is at least
// once: after a crash or a rebalance, acked messages can come again.
// A batch handler of package middleware gets several messages of a key at once.
//
// Each handler of a topic needs its own Subscriber with its own Group. Handlers of
// different topics can share one.
//
// # Other clients
//
// Records are those of watermill-kafka's default marshaler, and keys are
// partitioned as by the Java client. To stay on watermill-kafka with the same
// safe settings, use the subpackage wmkafka.
package kafka
