package headers_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/headers"
)

func FuzzHeadersSurvivePacking(f *testing.F) {
	f.Add([]byte{}, "", "")
	f.Add(headers.Append(nil, "a", "\x00\xff"), "a", "again")
	f.Add([]byte("\xff\xff\xff\xffshort"), "name", "value")
	f.Add([]byte("\x00\x00\x00\x01a\x00\x00"), "name", "")
	f.Fuzz(func(t *testing.T, stored []byte, name, value string) {
		whole := []byte{}
		for name, value := range headers.All(stored) {
			require.Equal(t, len(name)+len(value), cap(name)+cap(value), "an append must not reach the next field")
			whole = headers.Append(whole, string(name), string(value))
		}
		require.True(t, bytes.HasPrefix(stored, whole), "what is read is the start of what is stored")

		want := headers.Unpack(stored)
		want[name] = value
		require.Equal(t, want, headers.Unpack(headers.Append(whole, name, value)))
		require.Equal(t, want, headers.Unpack(headers.Pack(want)))
	})
}
