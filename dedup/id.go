package dedup

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
)

// IDFunc returns the id of the event in a message. Every delivery of one event
// must give the same id, and no other event may.
type IDFunc func(msg *message.Message) (string, error)

// ErrNoID is wrapped by the error for a message whose id cannot be found. Such a
// message is refused: under an empty id, all but the first would be dropped.
var ErrNoID = errors.New("the message has no event id")

// FromUUID is the default: the message's UUID, which on Kafka is the header
// millrace.HeaderID.
func FromUUID(msg *message.Message) (string, error) {
	if msg.UUID == "" {
		return "", fmt.Errorf("%w in %s; for another producer's messages set the config's ID to "+
			"dedup.FromHeader, dedup.FromJSON, dedup.FromPosition or a function of your own", ErrNoID, millrace.HeaderID)
	}
	return msg.UUID, nil
}

// FromHeader takes the id from the header of exactly this name.
func FromHeader(name string) IDFunc {
	return func(msg *message.Message) (string, error) {
		if id := msg.Metadata[name]; id != "" {
			return id, nil
		}
		for other, id := range msg.Metadata {
			if id != "" && strings.EqualFold(other, name) {
				return "", fmt.Errorf("%w in the header %q; it has %q, and letter case matters", ErrNoID, name, other)
			}
		}
		return "", fmt.Errorf("%w in the header %q", ErrNoID, name)
	}
}

// FromJSON takes the id from a string or a number in a JSON payload. Further
// names lead into nested objects: FromJSON("meta", "id").
func FromJSON(field string, nested ...string) IDFunc {
	path := append([]string{field}, nested...)
	missing := fmt.Errorf("%w: the payload is not JSON with a string or a number at %q", ErrNoID, strings.Join(path, "."))
	return func(msg *message.Message) (string, error) {
		value := json.RawMessage(msg.Payload)
		for _, name := range path {
			var object map[string]json.RawMessage
			if json.Unmarshal(value, &object) != nil {
				return "", missing
			}
			value = object[name]
		}
		// A number keeps its digits: as a float64, large ids would run together.
		var text string
		var number json.Number
		if json.Unmarshal(value, &text) != nil && json.Unmarshal(value, &number) == nil {
			text = number.String()
		}
		if text == "" {
			return "", missing
		}
		return text, nil
	}
}

// FromPosition takes the record's topic, partition and offset for its id, along
// with its time, since offsets start again when a topic is recreated. That catches
// a redelivery, but not an event that its producer sent twice.
func FromPosition(msg *message.Message) (string, error) {
	position := msg.Metadata[millrace.MetaPosition]
	if position == "" {
		return "", fmt.Errorf("%w: it has no Kafka position; subscribe through package kafka or wmkafka", ErrNoID)
	}
	if at := millrace.Time(msg); !at.IsZero() {
		position = fmt.Sprint(position, "@", at.UnixMilli())
	}
	return position, nil
}
