// Package interop holds the tests of Millrace against other people's software:
// Debezium, Kafka's Java clients, psql, and other Pub/Subs of Watermill.
package interop
