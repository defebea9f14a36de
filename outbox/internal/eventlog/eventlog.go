// Package eventlog holds what the writer, the relay, the WAL reader and the operator's
// queries share about the outbox table: its SQL, and how its rows become records.
package eventlog

import "strings"

const (
	// SavedCursor is the cursor's row, found past the old versions that a long snapshot keeps.
	SavedCursor = `(SELECT * FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)`
	// InsertInto starts a statement that adds events.
	InsertInto = `INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload) `
	// NextSeq draws a seq for each row of a statement that adds many.
	NextSeq = `{schema}.outbox_next((SELECT {schema}.outbox_high()))`
)

// MaxTopicBytes is the limit on a topic's name.
const MaxTopicBytes = 249

// TrimTopic removes the space that no stored topic starts or ends with. Filters can
// therefore trim what they are given, and never take one topic for another.
func TrimTopic(topic string) string { return strings.Trim(topic, " \t\r\n") }

// SharedTopic returns the topic that all of count events have, or "" if they differ.
func SharedTopic(count int, topic func(int) string) string {
	for i := 1; i < count; i++ {
		if topic(i) != topic(0) {
			return ""
		}
	}
	return topic(0)
}
