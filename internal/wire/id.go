package wire

import (
	"slices"
	"strings"
)

// minZeros is the length from which an id of zeros is taken for a zero value. An
// ObjectID has 12 bytes. A short one, such as 0, may be the first of a sequence.
const minZeros = 12

// nullWords are what languages print for a value that is not there.
var nullWords = []string{"", "null", "nil", "<nil>", "(null)", "none", "undefined", "nan", "[object object]"}

// IsUnsetID reports whether id is what a producer sends for a field that it never set:
// nothing, a word such as "null", or the zero value of a UUID, ULID or the like, as
// text or as bytes. Different events share such an id, so it cannot tell repeats.
func IsUnsetID(id string) bool {
	id = strings.Trim(id, " \t\r\n\"'")
	if slices.ContainsFunc(nullWords, func(word string) bool { return len(word) == len(id) && strings.EqualFold(word, id) }) {
		return true
	}
	id = strings.TrimPrefix(id, "urn:uuid:")
	const zeroUUIDInBase64 = "AAAAAAAAAAAAAAAAAAAAAA"
	if strings.TrimRight(id, "=") == zeroUUIDInBase64 {
		return true
	}
	return len(id) >= minZeros && strings.Trim(id, "0\x00-{}()") == ""
}
