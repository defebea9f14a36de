package typed

import (
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace-go/millrace/internal/setting"
)

// headerText returns what a header says. Some producers write each header as a JSON
// string, and a bridge between brokers may then encode it once more.
func headerText(value string) string {
	const maxEncodings = 2
	if value == "" {
		return ""
	}
	value = setting.Trim(value)
	for range maxEncodings {
		var decoded string
		if !strings.HasPrefix(value, `"`) || json.Unmarshal([]byte(value), &decoded) != nil {
			break
		}
		value = decoded
	}
	return setting.Unquote(value)
}

// isEncoded reports whether a type's name is still wrapped in something, such as a JSON
// array or a binary frame. It may then be a type that has a handler.
func isEncoded(name string) bool {
	return !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || strings.ContainsAny(name, `"'`)
}
