package eventlog

import (
	"fmt"
	"strings"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/wire"
)

// Format is how events are laid out on the broker. Package outbox documents each.
type Format string

// The formats.
const (
	FormatMillrace Format = "millrace"
	FormatDebezium Format = "debezium"
)

// ParseFormat reads a format from a config. Empty stays empty.
func ParseFormat(f Format) (Format, error) {
	parsed := Format(strings.ToLower(setting.Trim(string(f))))
	if parsed != "" && parsed != FormatMillrace && parsed != FormatDebezium {
		return "", fmt.Errorf("outbox: Format is %q, and must be %s or %s", f, FormatMillrace, FormatDebezium)
	}
	return parsed, nil
}

const (
	debeziumPrefix = "outbox.event."
	debeziumID     = "id"
)

// Apply rewrites records of the log, and changes nothing the second time. It must come
// before any use of an [OrderKey], since events of several topics may then share one.
// Parked events are stored as they were to be sent, and do not pass here again.
func Apply(f Format, records []wire.Record) {
	if f != FormatDebezium {
		return
	}
	count := len(records)
	for i := range records {
		count += len(records[i].Headers)
	}
	slab, topics := make([]wire.Header, 0, count), map[string]string{}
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
		slab = append(slab, wire.Header{Key: debeziumID, Value: id})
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
	if len(aggregate) > MaxTopicBytes || !pg.IsText(aggregate) || TrimTopic(aggregate) != aggregate {
		return fmt.Sprintf("%s%.100q", debeziumPrefix, aggregate)
	}
	return debeziumPrefix + aggregate
}
