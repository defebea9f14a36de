package outbox

import (
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// Format is how a [Relay] lays events out on the broker.
type Format = eventlog.Format

const (
	// FormatMillrace sends each event to its own topic.
	FormatMillrace Format = eventlog.FormatMillrace
	// FormatDebezium sends what Debezium's outbox event router would: the topic is
	// "outbox.event." and the event's AggregateType, or its Topic if it has none,
	// and the header "id" holds the event id. The usual headers are sent too.
	//
	// Events are ordered and parked by that topic and their key.
	FormatDebezium Format = eventlog.FormatDebezium
)
