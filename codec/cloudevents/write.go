package cloudevents

import (
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/millrace-go/millrace/codec"
	"github.com/millrace-go/millrace/internal/wire"
)

// checkAttributes refuses the attributes among a caller's headers that a reader would.
func checkAttributes(headers map[string]string) error {
	for header, value := range headers {
		name, isAttribute := strings.CutPrefix(header, prefix)
		switch {
		case !isAttribute:
		case name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789") != "":
			return fmt.Errorf("the name of the attribute %.80q must be lower-case letters and digits", name)
		case name == "data" || name == "datacontenttype":
			return fmt.Errorf("the header %s is not allowed, since the data's codec sets that", header)
		case name == "time" && value != "":
			if _, err := time.Parse(time.RFC3339, value); err != nil {
				return fmt.Errorf("the header %s must be in RFC 3339: %w", header, err)
			}
		}
	}
	return nil
}

// toStructured moves the attributes of a message in the binary mode into its payload.
// It changes msg.Headers.
func toStructured(msg codec.Message) codec.Message {
	const roomForAttributes = 256
	out := append(make([]byte, 0, len(msg.Payload)+roomForAttributes), '{')
	for header, value := range msg.Headers {
		if name, isAttribute := strings.CutPrefix(header, prefix); isAttribute {
			out = appendAttribute(out, name, value)
			delete(msg.Headers, header)
		}
	}
	if msg.ContentType != "" {
		out = appendAttribute(out, "datacontenttype", msg.ContentType)
	}
	if wire.IsJSON(msg.ContentType) {
		out = append(out, `"data":`...)
		out = append(out, msg.Payload...)
	} else {
		out = append(out, `"data_base64":"`...)
		out = base64.StdEncoding.AppendEncode(out, msg.Payload)
		out = append(out, '"')
	}
	msg.ContentType, msg.Payload = structuredJSON, append(out, '}')
	return msg
}

func appendAttribute(out []byte, name, value string) []byte {
	out = append(gjson.AppendJSONString(out, name), ':')
	return append(gjson.AppendJSONString(out, value), ',')
}
