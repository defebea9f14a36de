package pg

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"
)

// IsText reports whether a text column can hold s unchanged.
func IsText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// maxTextBytes leaves room for an error with a stack trace.
const maxTextBytes = 8 << 10

// Text returns s, for people to read, in a form that a text column always takes.
// Recording a failure must not itself fail.
func Text(s string) string {
	if len(s) > maxTextBytes {
		s = s[:maxTextBytes] + "..."
	}
	return strings.ToValidUTF8(strings.ReplaceAll(s, "\x00", "\uFFFD"), "\uFFFD")
}

const maxNameBytes = 255

// Name returns s in a form that an index always takes and that keeps it apart
// from others: as it is if it is short text, and otherwise its hash.
func Name(s string) string {
	if len(s) <= maxNameBytes && IsText(s) {
		return s
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(s)))
}
