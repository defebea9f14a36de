// Package headers packs an event's headers into one bytea column: names and
// values in turn, each after its length in four big-endian bytes. Unlike JSON
// this keeps any bytes, and costs the server nothing to send.
package headers

import (
	"encoding/binary"
	"iter"
)

// Append adds one header to packed.
func Append[Name, Value string | []byte](packed []byte, name Name, value Value) []byte {
	return appendField(appendField(packed, name), value)
}

func appendField[Field string | []byte](packed []byte, field Field) []byte {
	return append(binary.BigEndian.AppendUint32(packed, uint32(len(field))), field...)
}

// All yields each name and value, as slices of packed. It stops at a field that
// runs past the end.
func All(packed []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := packed; ; {
			name, after, ok := cut(rest)
			if !ok {
				return
			}
			value, after, ok := cut(after)
			if !ok || !yield(name, value) {
				return
			}
			rest = after
		}
	}
}

func cut(packed []byte) (field, rest []byte, ok bool) {
	if len(packed) < 4 {
		return nil, nil, false
	}
	end := 4 + int64(binary.BigEndian.Uint32(packed))
	if end > int64(len(packed)) {
		return nil, nil, false
	}
	return packed[4:end:end], packed[end:], true
}

// CutString returns the first name or value, and the rest, as parts of packed. It is
// for what [Append] has made in this process, and panics at a field that is cut short.
func CutString(packed string) (field, rest string) {
	end := 4 + binary.BigEndian.Uint32([]byte(packed[:4]))
	return packed[4:end], packed[end:]
}

// Pack returns the headers of a map. The result is never nil.
func Pack(headers map[string]string) []byte {
	size := 0
	for name, value := range headers {
		size += 8 + len(name) + len(value)
	}
	packed := make([]byte, 0, size)
	for name, value := range headers {
		packed = Append(packed, name, value)
	}
	return packed
}

// Unpack returns packed headers as a map.
func Unpack(packed []byte) map[string]string {
	headers := map[string]string{}
	for name, value := range All(packed) {
		headers[string(name)] = string(value)
	}
	return headers
}
