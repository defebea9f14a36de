// Package wmkafka builds watermill-kafka's Publisher and Subscriber with safe
// settings, for services that stay on sarama.
//
// On its defaults watermill-kafka waits for one replica, is not idempotent, sends
// no key, starts a new group at the newest offset, and delivers the records of
// aborted transactions. [NewPublisher] and [NewSubscriber] mend all of these, and
// carry the key, time and position in metadata as package kafka does, so the two
// can be mixed freely.
//
// The Subscriber also reports records that expired unread, commits past transaction
// markers, and gives up a partition although its message is not acked.
//
// For TLS, SASL or anything else, pass a sarama.Config. It is copied, and the
// safe settings override it.
//
// The Subscriber handles one message of a partition at a time, and a nacked
// message holds back its partition. Package kafka does neither, and is faster.
package wmkafka
