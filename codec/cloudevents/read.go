package cloudevents

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/internal/wire"
)

const (
	// Every content type of the structured mode starts with structuredPrefix.
	structuredPrefix = "application/cloudevents"
	structuredJSON   = structuredPrefix + "+json"
)

var errNoEvent = errors.New("cloudevents: the message is no CloudEvent: it has no specversion, as a header or in its payload")

// event is what has been read of a CloudEvent.
type event struct {
	specVersion, id, source, eventType, contentType string
	// data is nil if the event has none.
	data []byte
	// all, unless it is nil, gets every attribute.
	all map[string]string
}

func (e *event) set(name, value string) {
	switch name {
	case "specversion":
		e.specVersion = setting.Unquote(value)
	case "id":
		e.id = value
	case "source":
		e.source = value
	case "type":
		e.eventType = value
	case "datacontenttype":
		e.contentType = value
	}
	if e.all != nil {
		e.all[name] = value
	}
}

func (e *event) unwrap(msg codec.Message) codec.Message {
	msg.Payload, msg.ContentType, msg.Unwrapped = e.data, e.contentType, true
	return msg
}

// read takes an event in either mode. Some producers leave out the content type of the
// structured mode, so a payload that has a specversion counts too.
func read(msg codec.Message, all map[string]string) (e event, err error) {
	e.all = all
	switch mediaType := wire.MediaType(msg.ContentType); {
	case msg.Payload == nil:
		e.readBinary(msg)
	case mediaType == structuredJSON:
		err = e.readStructured(msg.Payload)
	case strings.HasPrefix(mediaType, structuredPrefix):
		err = fmt.Errorf("cloudevents: the content type is %.80q, and the structured mode is read only as %s", mediaType, structuredJSON)
	default:
		e.readBinary(msg)
		if e.specVersion == "" && gjson.GetBytes(bom.Trim(msg.Payload), "specversion").Exists() {
			err = e.readStructured(msg.Payload)
		}
	}
	switch {
	case err != nil:
		return e, err
	case e.specVersion == "":
		return e, errNoEvent
	case e.specVersion != "1" && !strings.HasPrefix(e.specVersion, "1."):
		return e, fmt.Errorf("cloudevents: the specversion is %.20q, and only 1.0 is read", e.specVersion)
	}
	return e, nil
}

// readBinary also takes headers that a bridge from HTTP has left as they were, such as
// "Ce-Id". Kafka's own spelling wins over those.
func (e *event) readBinary(msg codec.Message) {
	e.data = msg.Payload
	for header, value := range msg.Headers {
		if len(header) <= len(prefix) || !strings.EqualFold(header[:2], "ce") || header[2] != '_' && header[2] != '-' {
			continue
		}
		name := strings.ToLower(header[len(prefix):])
		if header[:len(prefix)] != prefix || header[len(prefix):] != name {
			if _, outranked := msg.Headers[prefix+name]; outranked {
				continue
			}
		}
		e.set(name, value)
	}
	if msg.ContentType != "" {
		e.set("datacontenttype", msg.ContentType)
	}
}

func (e *event) readStructured(payload []byte) (err error) {
	payload = bom.Trim(payload)
	if !isValidJSON(payload) {
		return errors.New("cloudevents: the structured event is not valid JSON")
	}
	var data, dataBase64 gjson.Result
	for name, value := range gjson.ParseBytes(payload).ForEach {
		switch {
		case value.Type == gjson.Null:
		case name.Str == "data":
			data = value
		case name.Str == "data_base64":
			dataBase64 = value
		case name.Str == "id" && value.Type == gjson.JSON:
			return errors.New("cloudevents: the event's id is not a string")
		default:
			e.set(name.Str, attributeText(value))
		}
	}
	switch {
	case dataBase64.Exists() && data.Exists():
		return errors.New("cloudevents: the event has both data and data_base64")
	case dataBase64.Exists():
		e.data, err = base64.StdEncoding.DecodeString(dataBase64.String())
		if err != nil {
			return fmt.Errorf("cloudevents: data_base64: %w", err)
		}
	case data.Type == gjson.String && e.contentType != "" && !wire.IsJSON(e.contentType):
		e.data = []byte(data.Str)
	case data.Exists():
		e.data = []byte(data.Raw)
	default:
		e.data = nil
	}
	return nil
}

// attributeText keeps as written what decoding could make alike: a number, and a string
// with half a surrogate pair. Two ids must never become one.
func attributeText(value gjson.Result) string {
	if value.Type != gjson.String || strings.Contains(value.Str, "\uFFFD") && strings.Contains(value.Raw, `\u`) {
		return value.Raw
	}
	return value.Str
}

// isValidJSON leaves large texts to encoding/json, which is slower but limits their depth.
func isValidJSON(text []byte) bool {
	if len(text) > 64<<10 {
		return json.Valid(text)
	}
	return gjson.ValidBytes(text)
}
