// Package setting checks and cleans the values that people put in configuration,
// so that every package reads them in the same way.
package setting

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// CheckDuration refuses a duration that is set and below its floor. Zero means "not set" and passes.
// If a negative value has a meaning for the setting, the caller handles that first.
//
// Go reads the literal 30 as 30 nanoseconds, so a value below the floor has usually lost its unit.
// The name is the one that the user wrote, such as "RelayConfig.Retention" or "--interval".
func CheckDuration(name string, value, floor time.Duration) error {
	switch {
	case value == 0 || value >= floor:
		return nil
	case value < 0:
		return fmt.Errorf("%s is %v, but must be at least %v", name, value, floor)
	}
	return fmt.Errorf("%s is %v, but must be at least %v: a unit such as time.Second may be missing", name, value, floor)
}

// Trim removes from both ends of a name what editors and env files add unseen:
// spaces, line ends, byte order marks and zero-width spaces.
func Trim(s string) string {
	return strings.TrimFunc(s, func(r rune) bool {
		return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B'
	})
}

// Unquote is Trim for an address or another value that never begins and ends with a quote.
// It also removes one pair of quotes, which `docker run --env-file` and cmd.exe's `set` leave in the value.
func Unquote(s string) string {
	s = Trim(s)
	if len(s) < 2 {
		return s
	}
	first, last := s[0], s[len(s)-1]
	if first == last && (first == '"' || first == '\'') {
		return Trim(s[1 : len(s)-1])
	}
	return s
}
