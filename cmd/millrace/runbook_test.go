package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatTheRunbookAndTheAlertsSayToTypeIsACommand(t *testing.T) {
	t.Parallel()
	typed := regexp.MustCompile("(?m)(?:^|`|action: )millrace ([^`#\n]+)")
	label := regexp.MustCompile(`\{\{.*?\}\}`)
	for _, path := range []string{"../../docs/runbook.md", "../../docs/observability.md", "../../deploy/prometheus/alerts.yml"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		lines := typed.FindAllStringSubmatch(label.ReplaceAllString(string(text), "LABEL"), -1)
		require.NotEmpty(t, lines, path)
		for _, line := range lines {
			cmd, rest, err := rootCommand().Find(strings.Fields(strings.NewReplacer("SEQ", "1", "ID", "1").Replace(line[1])))
			require.NoError(t, err, line[0])
			require.False(t, cmd.HasSubCommands(), line[0])
			require.NoError(t, cmd.ParseFlags(rest), line[0])
			require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), line[0])
		}
	}
}
