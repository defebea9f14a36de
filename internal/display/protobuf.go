package display

import (
	"bytes"
	"fmt"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

// maxProtobufDepth bounds the work and the indentation. Deeper messages are shown as bytes.
const maxProtobufDepth = 8

// protobufText shows a message without its schema, so fields have numbers and no names.
// It reports false for what is empty, too long to show, or not protobuf.
func protobufText(message []byte) (string, bool) {
	if len(message) == 0 || len(message) > maxPayload {
		return "", false
	}
	text, ok := protobufFields(message, 0)
	return strings.TrimSuffix(text, "\n"), ok
}

func protobufFields(message []byte, depth int) (string, bool) {
	var out strings.Builder
	for len(message) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(message)
		if tagSize < 0 {
			return "", false
		}
		value, size := protobufValue(kind, message[tagSize:], depth)
		if size < 0 {
			return "", false
		}
		fmt.Fprintf(&out, "%s%d: %s\n", strings.Repeat("  ", depth), number, value)
		message = message[tagSize+size:]
	}
	return out.String(), true
}

// protobufValue returns a negative size if no value starts here.
func protobufValue(kind protowire.Type, rest []byte, depth int) (text string, size int) {
	switch kind {
	case protowire.VarintType:
		n, size := protowire.ConsumeVarint(rest)
		return fmt.Sprint(int64(n)), size
	case protowire.Fixed32Type:
		n, size := protowire.ConsumeFixed32(rest)
		return fmt.Sprintf("0x%08x", n), size
	case protowire.Fixed64Type:
		n, size := protowire.ConsumeFixed64(rest)
		return fmt.Sprintf("0x%016x", n), size
	case protowire.BytesType:
		content, size := protowire.ConsumeBytes(rest)
		return protobufBytes(content, depth), size
	default:
		return "", -1
	}
}

// protobufBytes guesses whether a field holds text, a message or other bytes.
func protobufBytes(content []byte, depth int) string {
	printable := isText(content) && !bytes.ContainsFunc(content, unicode.IsControl)
	if !printable && depth < maxProtobufDepth {
		if fields, ok := protobufFields(content, depth+1); ok {
			return "{\n" + fields + strings.Repeat("  ", depth) + "}"
		}
	}
	return fmt.Sprintf("%q", content)
}
