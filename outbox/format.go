package outbox

import (
	"fmt"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pg"
)

// Format is how a [Relay] lays events out on the broker.
type Format string

const (
	// FormatMillrace sends each event to its own topic.
	FormatMillrace Format = "millrace"
	// FormatDebezium sends what Debezium's outbox event router would: the topic is
	// "outbox.event." and the event's AggregateType, or its Topic if it has none,
	// and the header "id" holds the event id. The usual headers are sent too.
	//
	// Events are ordered and parked by that topic and their key.
	FormatDebezium Format = "debezium"
)

const (
	debeziumPrefix = "outbox.event."
	debeziumID     = "id"
)

func (f Format) parse() (Format, error) {
	switch parsed := Format(strings.ToLower(strings.TrimSpace(string(f)))); parsed {
	case "", FormatMillrace, FormatDebezium:
		return parsed, nil
	}
	return "", fmt.Errorf("outbox: Format is %q, and must be %s or %s", f, FormatMillrace, FormatDebezium)
}

// apply rewrites records of the log, and changes nothing the second time. It comes
// before any look at a lane, since events of several topics may now share one.
// Parked events are stored as they were to be sent, and do not pass here again.
func (f Format) apply(records []Record) {
	if f != FormatDebezium {
		return
	}
	count := len(records)
	for i := range records {
		count += len(records[i].Headers)
	}
	slab, topics := make([]Header, 0, count), map[string]string{}
	for i := range records {
		r, first := &records[i], len(slab)
		var id, aggregate []byte
		for _, h := range r.Headers {
			switch h.Key {
			case debeziumID:
				continue
			case millrace.HeaderID:
				id = h.Value
			case millrace.MetaAggregateType:
				aggregate = h.Value
			}
			slab = append(slab, h)
		}
		slab = append(slab, Header{Key: debeziumID, Value: id})
		r.Headers = slab[first:len(slab):len(slab)]

		if len(aggregate) == 0 {
			if !strings.HasPrefix(r.Topic, debeziumPrefix) {
				r.Topic = debeziumPrefix + r.Topic
			}
		} else if r.Topic = topics[string(aggregate)]; r.Topic == "" {
			r.Topic = debeziumTopic(string(aggregate))
			topics[string(aggregate)] = r.Topic
		}
	}
}

// debeziumTopic quotes an aggregate type that could be neither a topic nor stored
// as one. Kafka refuses the quotes, so the event is parked under a name that shows why.
func debeziumTopic(aggregate string) string {
	if len(aggregate) > maxTopicBytes || !pg.IsText(aggregate) || trimTopic(aggregate) != aggregate {
		return fmt.Sprintf("%s%.100q", debeziumPrefix, aggregate)
	}
	return debeziumPrefix + aggregate
}
