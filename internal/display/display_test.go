package display_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/internal/display"
)

func TestOnlyVisibleTextIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	const text = "é 日本 \"q\" \\ \uFFFD\x1b[2J\u009b\u202e\x00\x7f\xff\ta\r\nb\r"
	require.Equal(t, `é 日本 "q" \ �\x1b[2J\u009b\u202e\x00\x7f\xff\ta\r\nb\r`, display.Line(text))
	require.Equal(t, `é 日本 "q" \ �\x1b[2J\u009b\u202e\x00\x7f\xff`+"\ta\nb\\r", display.Lines(text))
	require.Equal(t, "日本…", display.Brief("日本語です", 3))
	require.Equal(t, "first…", display.Brief("first\r\nsecond", 20))
}

func TestAgeHasTwoUnits(t *testing.T) {
	t.Parallel()
	for age, want := range map[time.Duration]string{
		-time.Second: "0s", 12 * time.Millisecond: "12ms", 59 * time.Second: "59s", 61 * time.Second: "1m 1s",
		time.Hour + time.Second: "1h", 50 * time.Hour: "2d 2h",
	} {
		require.Equal(t, want, display.Age(age))
	}
}

func TestPayloadSaysWhatItIsAndIsBounded(t *testing.T) {
	t.Parallel()
	for payload, want := range map[string][2]string{
		`{"a":1}`:                    {"{\n  \"a\": 1\n}", "JSON, 7 B"},
		"":                           {"", "text, 0 B"},
		"\x00A":                      {"00000000  00 41" + strings.Repeat(" ", 45) + "|.A|", "binary, 2 B"},
		strings.Repeat("a", 900_000): {strings.Repeat("a", 64<<10), "text, 900 kB; the first 66 kB shown"},
	} {
		text, note := display.Payload(nil, []byte(payload))
		require.Equal(t, want, [2]string{text, note})
	}
	_, note := display.Payload(nil, nil)
	require.Contains(t, note, "tombstone")
}

func TestShellWordsSurviveAShell(t *testing.T) {
	t.Parallel()
	for _, word := range []string{"orders.v1", "", "a b", "a$(echo b)c", "it's", "a;b"} {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf %s "+display.Shell(word)).Output()
		require.NoError(t, err)
		require.Equal(t, word, string(out))
	}
}
