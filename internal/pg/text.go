package pg

import (
	"strings"
	"unicode/utf8"
)

// IsText reports whether a text column can hold s unchanged.
func IsText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// maxErrorBytes leaves room for a stack trace.
const maxErrorBytes = 8 << 10

// ErrorText returns err's message in a form that a text column always takes, so
// that recording a failure cannot itself fail.
func ErrorText(err error) string {
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", "\uFFFD"), "\uFFFD")
}
