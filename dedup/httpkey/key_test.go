package httpkey

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	longestKey = strings.Repeat("k", maxKeyBytes)
	goodKeys   = map[string]string{
		`abc`: `abc`, `"abc"`: `abc`, " \t\"abc\" ": `abc`, ` Order 7 `: `Order 7`, `a\b`: `a\b`,
		`"a,\"b\"\\"`: `a,"b"\`, `'; DROP TABLE x--`: `'; DROP TABLE x--`, `"` + longestKey + `"`: longestKey,
	}
	badKeys = map[string]string{
		``: "is empty", `""`: "is empty", `"  "`: "is empty", `"abc`: "no closing quote", `"`: "no closing quote",
		`"a", "b"`: "after its closing quote", `"a";v=1`: "after its closing quote", `a, b`: "comma", `abc"`: "quote",
		`"a\n"`: "backslash", `"a\`: "backslash", "é": "ASCII", "a\x00": "ASCII", "\"\xff\"": "ASCII", longestKey + "k": "limit is 255",
	}
)

func TestKeysAreReadQuotedOrBare(t *testing.T) {
	t.Parallel()
	for field, want := range goodKeys {
		key, err := parseKey(field)
		require.NoError(t, err, field)
		require.Equal(t, want, key)
	}
	for field, why := range badKeys {
		_, err := parseKey(field)
		require.ErrorContains(t, err, why, field)
	}
}

// A field is accepted only if it is the key itself or the key's one quoted form,
// so two different keys are never taken for the same.
func FuzzParseKey(f *testing.F) {
	for _, seeds := range []map[string]string{goodKeys, badKeys} {
		for field := range seeds {
			f.Add(field)
		}
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, field string) {
		key, err := parseKey(field)
		if err != nil {
			require.Empty(t, key)
			return
		}
		require.Regexp(t, `^[ -~]{1,255}$`, key)
		quoted := `"` + escape.Replace(key) + `"`
		require.Contains(t, []string{key, quoted}, strings.Trim(field, " \t"))
		again, err := parseKey(quoted)
		require.NoError(t, err)
		require.Equal(t, key, again)
	})
}
