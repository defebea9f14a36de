package setting

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDurationWithoutItsUnitIsRefusedByName(t *testing.T) {
	require.EqualError(t, CheckDuration("Config.Retention", 30, time.Second),
		"Config.Retention is 30ns, but must be at least 1s: a unit such as time.Second may be missing")
	require.EqualError(t, CheckDuration("Config.Retention", -time.Hour, time.Second),
		"Config.Retention is -1h0m0s, but must be at least 1s")
	require.NoError(t, CheckDuration("Config.Retention", 0, time.Second))
	require.NoError(t, CheckDuration("Config.Retention", time.Second, time.Second))
}

func TestValuesFromEnvFilesAreCleaned(t *testing.T) {
	require.Equal(t, `"a b"`, Trim("\uFEFF\u00A0 \"a b\"\u200B\r\n"))
	for given, want := range map[string]string{
		"\uFEFF\"db:5432\"\r": "db:5432",
		"' db:5432 '":         "db:5432",
		`""`:                  "",
		`"`:                   `"`,
		`password='a b'`:      `password='a b'`,
		`"mixed'`:             `"mixed'`,
	} {
		require.Equal(t, want, Unquote(given), "%q", given)
	}
}
