package display_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/display"
)

const (
	order     = "\x0a\x03o-1\x10\x96\x01\x1a\x07\x0a\x03a\x1bb\x10\x02"
	orderText = "1: \"o-1\"\n2: 150\n3: {\n  1: \"a\\x1bb\"\n  2: 2\n}"
)

func TestPayloadShowsItsContentTypeAndIsDecoded(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ contentType, payload, text, note string }{
		"protobuf":          {"application/x-protobuf", order, orderText, "application/x-protobuf; protobuf by field number, 17 B"},
		"not what it says":  {"application/protobuf", "oops", "oops", "application/protobuf; text, 4 B"},
		"an escape":         {"text/\x1b[2J", "a", "a", `text/\x1b[2J; text, 1 B`},
		"framed JSON":       {"", "\x00\x00\x00\x01\x02[1]", "[\n  1\n]", "JSON, probably of registry schema 258, 8 B"},
		"framed protobuf":   {"", "\x00\x00\x00\x00\x07\x00" + order, orderText, "protobuf by field number, probably of registry schema 7, 23 B"},
		"with more indexes": {"", "\x00\x00\x00\x00\x07\x04\x02\x00" + order, orderText, "protobuf by field number, probably of registry schema 7, 25 B"},
		"framed Avro":       {"", "\x00\x00\x00\x00\x07\x06o-1", "|......o-1|", "binary, probably of registry schema 7, 9 B"},
		"CloudEvent": {
			"application/cloudevents+json",
			`{"datacontenttype":"application/protobuf","data_base64":"` + base64.StdEncoding.EncodeToString([]byte(order)) + `"}`,
			"data_base64 is protobuf by field number:\n" + orderText, "application/cloudevents+json; JSON, 83 B",
		},
	} {
		text, note := display.Payload(map[string]string{"content-type": c.contentType}, []byte(c.payload))
		require.True(t, strings.HasSuffix(text, c.text), "%s:\n%s", name, text)
		require.Equal(t, c.note, note, name)
	}
}

func FuzzAPayloadIsShownAsText(f *testing.F) {
	f.Add([]byte(order))
	f.Add([]byte("\x00\x00\x00\x00\x07\x04\x02"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		text, _ := display.Payload(map[string]string{"content-type": "application/protobuf"}, payload)
		require.Equal(t, display.Lines(text), text)
	})
}
