package eventlog

import (
	"crypto/sha256"
	"fmt"

	"github.com/millrace-go/millrace/internal/pg"
)

// A key is any bytes. The key column holds it if it is short text that every client reads
// as the same bytes. Otherwise the column holds its hash, and the key itself is among the
// packed headers. The SQL functions outbox_key and outbox_headers make the two columns.

// ShortKeyBytes is the longest key that the key column holds.
const ShortKeyBytes = 1024

// IsPlainKey reports that the key column holds key as it is, in a database of any encoding.
func IsPlainKey(key string) bool {
	return len(key) <= ShortKeyBytes && pg.IsASCII(key) && pg.IsText(key)
}

// KeyColumns returns the values that the key column may have for key.
func KeyColumns(key string) []string {
	if IsPlainKey(key) {
		return []string{key}
	}
	hash := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key)))
	if pg.IsText(key) {
		return []string{key, hash}
	}
	return []string{hash}
}
