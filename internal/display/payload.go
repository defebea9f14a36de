package display

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/millrace-go/millrace/internal/bom"
	"github.com/millrace-go/millrace/internal/wire"
)

// maxPayload is how much of a payload is shown as text. A hex dump shows a sixteenth.
const maxPayload = 64 << 10

// Payload returns a payload as it reads best, and a note on what it is. The headers, which
// may be nil, give its content type.
func Payload(headers map[string]string, payload []byte) (text, note string) {
	if payload == nil {
		return "", "none (a tombstone)"
	}
	contentType := wire.ContentType(headers)
	shown := decode(contentType, payload)
	note = shown.kind + ", " + Bytes(int64(len(payload)))
	if shown.cutAt > 0 {
		note += "; the first " + Bytes(int64(shown.cutAt)) + " shown"
	}
	if contentType != "" {
		note = Brief(contentType, 100) + "; " + note
	}
	if data, ok := cloudEventData(contentType, payload); ok {
		shown.text += "\n\ndata_base64 is " + data.kind + ":\n" + data.text
	}
	return shown.text, note
}

type decoded struct {
	kind, text string
	// cutAt is how many bytes the text shows, or 0 if it shows all.
	cutAt int
}

func decode(contentType string, payload []byte) decoded {
	if strings.Contains(wire.MediaType(contentType), "proto") {
		if text, ok := protobufText(payload); ok {
			return decoded{kind: "protobuf by field number", text: text}
		}
	}
	if framed, ok := decodeFramed(payload); ok {
		return framed
	}
	return decodePlain(payload)
}

func decodePlain(payload []byte) (d decoded) {
	shown := payload[:min(len(payload), maxPayload)]
	var indented bytes.Buffer
	switch {
	case !isText(payload):
		shown = shown[:min(len(shown), maxPayload/16)]
		d = decoded{kind: "binary", text: hex.Dump(shown)}
	// Indenting grows with the square of the depth, so deep JSON is left as it is.
	case bytes.Count(shown, []byte("["))+bytes.Count(shown, []byte("{")) < 1000 && json.Indent(&indented, bom.Trim(shown), "", "  ") == nil:
		d = decoded{kind: "JSON", text: Lines(indented.String())}
	default:
		d = decoded{kind: "text", text: Lines(string(shown))}
	}
	if len(shown) < len(payload) {
		d.cutAt = len(shown)
	}
	d.text = strings.TrimSuffix(d.text, "\n")
	return d
}

func isText(payload []byte) bool { return utf8.Valid(payload) && bytes.IndexByte(payload, 0) < 0 }

// decodeFramed reads a schema registry's frame: a zero byte and an id in four bytes. Nothing
// else marks one, so the result is a guess. Avro cannot be read without its schema.
func decodeFramed(payload []byte) (d decoded, ok bool) {
	const frameSize = 5
	if len(payload) <= frameSize || payload[0] != 0 || payload[1] != 0 {
		return d, false
	}
	id, body := binary.BigEndian.Uint32(payload[1:]), payload[frameSize:]
	if id == 0 {
		return d, false
	}
	if json.Valid(body) {
		d = decodePlain(body)
	} else if text, ok := protobufText(afterIndexes(body)); ok {
		d = decoded{kind: "protobuf by field number", text: text}
	} else {
		d = decodePlain(payload)
	}
	d.kind += fmt.Sprintf(", probably of registry schema %d", id)
	return d, true
}

// afterIndexes skips the indexes that say which message of a .proto file follows.
func afterIndexes(body []byte) []byte {
	count, size := binary.Varint(body)
	for ; count > 0 && size > 0; count-- {
		body = body[size:]
		_, size = binary.Varint(body)
	}
	if size <= 0 || count < 0 {
		return nil
	}
	return body[size:]
}

// cloudEventData decodes the binary data of a structured CloudEvent.
func cloudEventData(contentType string, payload []byte) (d decoded, ok bool) {
	if wire.MediaType(contentType) != "application/cloudevents+json" || len(payload) > maxPayload {
		return d, false
	}
	var event struct {
		ContentType string `json:"datacontenttype"`
		Base64      string `json:"data_base64"`
	}
	if json.Unmarshal(bom.Trim(payload), &event) != nil || event.Base64 == "" {
		return d, false
	}
	data, err := base64.StdEncoding.DecodeString(event.Base64)
	d = decode(event.ContentType, data)
	if d.cutAt > 0 {
		d.kind += ", and starts with"
	}
	return d, err == nil
}
