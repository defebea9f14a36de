package dedup

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/wire"
)

// IDFunc returns the id of the event in a message. Every delivery of one event
// must give the same id, and no other event may.
//
// The functions of this package take an id that was never set, such as "null" or the
// UUID of all zeros, for no id. A tombstone that has no id is known by its position.
type IDFunc func(msg *message.Message) (string, error)

// ErrNoID is wrapped by the error for a message whose id cannot be found. Such a
// message is refused: under an empty id, all but the first would be dropped.
var ErrNoID = errors.New("the message has no event id")

// FromUUID is the default: the message's UUID, which on Kafka is the header
// millrace.HeaderID.
func FromUUID(msg *message.Message) (string, error) {
	switch {
	case !wire.IsUnsetID(msg.UUID):
		return msg.UUID, nil
	case isTombstone(msg):
		return tombstoneID(msg)
	}
	return "", fmt.Errorf("%w in %s%s; for another producer's messages set the config's ID to "+
		"dedup.FromHeader, dedup.FromJSON, dedup.FromPosition or a function of your own", ErrNoID, millrace.HeaderID, onlyUnset(msg.UUID))
}

// FromHeader takes the id from the header of exactly this name.
func FromHeader(name string) IDFunc {
	return func(msg *message.Message) (string, error) {
		id := msg.Metadata[name]
		if !wire.IsUnsetID(id) {
			return id, nil
		}
		for other, value := range msg.Metadata {
			if other != name && value != "" && strings.EqualFold(other, name) {
				return "", fmt.Errorf("%w in the header %q; it has %q, and letter case matters", ErrNoID, name, other)
			}
		}
		if isTombstone(msg) {
			return tombstoneID(msg)
		}
		return "", fmt.Errorf("%w in the header %q%s", ErrNoID, name, onlyUnset(id))
	}
}

// FromJSON takes the id from a string or a number in a JSON payload. Further
// names lead into nested objects: FromJSON("meta", "id").
func FromJSON(field string, nested ...string) IDFunc {
	path := append([]string{field}, nested...)
	where := strings.Join(path, ".")
	missing := fmt.Errorf("%w: the payload is not JSON with a string or a number at %q", ErrNoID, where)
	return func(msg *message.Message) (string, error) {
		if isTombstone(msg) {
			return tombstoneID(msg)
		}
		value := json.RawMessage(bom.Trim(msg.Payload))
		for _, name := range path {
			var object map[string]json.RawMessage
			if json.Unmarshal(value, &object) != nil {
				return "", missing
			}
			value = object[name]
		}
		id := jsonID(value)
		switch {
		case id == "":
			return "", missing
		case wire.IsUnsetID(id):
			return "", fmt.Errorf("%w at %q%s", ErrNoID, where, onlyUnset(id))
		}
		return id, nil
	}
}

// jsonID returns the id in a JSON string or number, and "" for any other value.
func jsonID(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		// A number keeps its digits: as a float64, large ids would run together.
		var number json.Number
		_ = json.Unmarshal(value, &number) // Any other value leaves it empty.
		return number.String()
	}
	if strings.Contains(text, "\uFFFD") && losesCharacters(value) {
		// The string is taken as it was written. The first byte is in no decoded string.
		return "\xff" + string(value)
	}
	return text
}

// writtenReplacement matches an escaped U+FFFD.
var writtenReplacement = regexp.MustCompile(`\\u(?i:fffd)`)

// losesCharacters reports whether a JSON string has bytes that are not UTF-8, or half a
// surrogate pair. encoding/json decodes all of those to U+FFFD, so it looks for one
// that is left when those that the producer wrote are changed to spaces.
func losesCharacters(quoted []byte) bool {
	probe := writtenReplacement.ReplaceAllLiteralString(string(quoted), `\u0020`)
	probe = strings.ReplaceAll(probe, "\uFFFD", " ")
	var text string
	_ = json.Unmarshal([]byte(probe), &text) // It is as valid as quoted.
	return strings.Contains(text, "\uFFFD")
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

// isTombstone reports whether msg is a Kafka record without a payload. Such a record
// deletes its key, and often has nothing else.
func isTombstone(msg *message.Message) bool {
	return len(msg.Payload) == 0 && msg.Metadata[millrace.MetaPosition] != ""
}

// tombstoneID prefers the message's UUID, which also catches a tombstone that was sent
// twice. The prefix keeps it apart from an event whose headers it has copied.
func tombstoneID(msg *message.Message) (string, error) {
	if !wire.IsUnsetID(msg.UUID) {
		return "tombstone:" + msg.UUID, nil
	}
	return FromPosition(msg)
}

// onlyUnset explains, in an error, an id that is there but was never set.
func onlyUnset(id string) string {
	if id == "" {
		return ""
	}
	return fmt.Sprintf(", only %.50q, which its producer never set", id)
}
