package wire

import "fmt"

// topicRefusals has the advice for each of Kafka's error codes that no record of the topic
// can get past until a person acts. Codes that are about one record of a batch are not here,
// since a publisher must first find that record. Every other code is an outage.
var topicRefusals = map[int16]string{
	17: "topic %q cannot be written: use another name",                                                         // INVALID_TOPIC_EXCEPTION
	21: "topic %q is on a broker that does not take acks=all",                                                  // INVALID_REQUIRED_ACKS
	29: "grant this user Write on topic %q",                                                                    // TOPIC_AUTHORIZATION_FAILED
	31: "grant this user Write on topic %q, and before Kafka 2.8 IdempotentWrite on the cluster",               // CLUSTER_AUTHORIZATION_FAILED
	32: "check this machine's clock, and message.timestamp.before.max.ms and after.max.ms of topic %q",         // INVALID_TIMESTAMP
	37: "the broker cannot create topic %q with its num.partitions: create it",                                 // INVALID_PARTITIONS
	38: "the broker cannot create topic %q with its default.replication.factor: create it",                     // INVALID_REPLICATION_FACTOR
	40: "the broker cannot create topic %q with its default settings: create it",                               // INVALID_CONFIG
	43: "topic %q has a message format from before Kafka 0.11: raise its message.format.version",               // UNSUPPORTED_FOR_MESSAGE_FORMAT
	44: "a policy of the broker forbids this on topic %q",                                                      // POLICY_VIOLATION
	50: "topic %q needs transactions: raise the broker's transaction.max.timeout.ms, or lower Timeout",         // INVALID_TRANSACTION_TIMEOUT
	53: `topic %q is compacted, so grant this user Write on the transactional ids that start with "millrace-"`, // TRANSACTIONAL_ID_AUTHORIZATION_FAILED
	76: "topic %q does not take this compression: choose another",                                              // UNSUPPORTED_COMPRESSION_TYPE
}

// TopicRefusal returns an error that wraps [ErrRefused] and cause, and says what to do, if
// Kafka's error code refuses a whole topic. Otherwise it returns nil.
func TopicRefusal(topic string, code int16, cause error) error {
	advice, refused := topicRefusals[code]
	if !refused {
		return nil
	}
	return fmt.Errorf("%w: %s: %w", ErrRefused, fmt.Sprintf(advice, topic), cause)
}
