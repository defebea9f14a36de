package httpkey

import (
	"errors"
	"fmt"
	"strings"
)

// maxKeyBytes is the limit on a key, without its quotes.
const maxKeyBytes = 255

// parseKey reads a Structured Field string, which the draft asks for, or the bare
// text that most clients send. Both forms of a key are the same key.
func parseKey(field string) (key string, err error) {
	key = strings.Trim(field, " \t")
	if quoted, ok := strings.CutPrefix(key, `"`); ok {
		if key, err = unquote(quoted); err != nil {
			return "", err
		}
	} else if strings.ContainsAny(key, `",`) {
		// A proxy may have joined two headers with a comma.
		return "", errors.New("has a comma or a quote, which is allowed only inside a quoted key")
	}
	switch {
	case strings.Trim(key, " ") == "":
		return "", errors.New("is empty")
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return "", errors.New("has a character that is not printable ASCII")
	case len(key) > maxKeyBytes:
		return "", fmt.Errorf("has %d characters, and the limit is %d", len(key), maxKeyBytes)
	}
	return key, nil
}

// unquote reads what follows the opening quote.
func unquote(rest string) (string, error) {
	var key strings.Builder
	for i := 0; i < len(rest); i++ {
		switch rest[i] {
		case '"':
			if i < len(rest)-1 {
				return "", errors.New("has text after its closing quote")
			}
			return key.String(), nil
		case '\\':
			if i++; i == len(rest) || rest[i] != '"' && rest[i] != '\\' {
				return "", errors.New("has a backslash that is followed by neither a quote nor a backslash")
			}
		}
		key.WriteByte(rest[i])
	}
	return "", errors.New("has no closing quote")
}
