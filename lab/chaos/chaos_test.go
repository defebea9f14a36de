//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASeedGivesOneSchedule(t *testing.T) {
	t.Parallel()
	deal := func(seed uint64) (faults []string) {
		for f := range schedule(seed, time.Second, nil) {
			if faults = append(faults, fmt.Sprint(f, f.after, f.lasts)); len(faults) == 200 {
				break
			}
		}
		return faults
	}
	first := deal(7)
	require.Equal(t, first, deal(7))
	require.NotEqual(t, first, deal(8))
}

func TestEveryBreakageStillFitsTheLibrary(t *testing.T) {
	t.Parallel()
	for _, b := range breakages {
		for _, e := range b.edits {
			text, err := os.ReadFile(filepath.Join("../..", e.file))
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(text), e.old), "%s: %q in %s", b.name, e.old, e.file)
		}
	}
}
