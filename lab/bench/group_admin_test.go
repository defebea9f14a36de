package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each side fails unless its page shows the rows that were loaded.
func TestAdminSidesCheckOut(t *testing.T) {
	t.Parallel()
	args := []string{"--run", `^admin/(status|page)`, "--scale", "0.001", "--rounds", "1"}
	require.NoError(t, bench(t.Context(), args, io.Discard, t.Output()))
}
