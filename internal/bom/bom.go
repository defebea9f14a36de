// Package bom drops the byte order mark that .NET and Windows tools put before
// UTF-8 text, and that encoding/json takes for a syntax error.
package bom

import "bytes"

// Trim returns text without a leading UTF-8 byte order mark. It does not copy.
func Trim(text []byte) []byte {
	return bytes.TrimPrefix(text, []byte("\uFEFF"))
}
