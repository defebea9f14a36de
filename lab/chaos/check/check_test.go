package check_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/lab/chaos/check"
)

func TestEachBrokenPromiseIsNamed(t *testing.T) {
	t.Parallel()
	written := []check.Row{{Topic: "t", Key: 1, ID: 10, Turn: 1}, {Topic: "t", Key: 1, ID: 20, Turn: 2}}
	for want, ids := range map[check.Kind][]int64{
		"":               {10, 20},
		check.Lost:       {20},
		check.Doubled:    {10, 20, 10},
		check.Phantom:    {10, 15, 20},
		check.Disordered: {20, 10},
	} {
		h := check.History{Written: written}
		for turn, id := range ids {
			h.Effects = append([]check.Row{{Topic: "t", Key: 1, ID: id, Turn: int64(turn)}}, h.Effects...)
		}
		requireOnly(t, want, check.Check(h, ""))
		if want == check.Disordered {
			want = ""
		}
		requireOnly(t, want, check.Check(h, "t"))
	}
}

func TestASagaMustEndOnceWithAllOrNothing(t *testing.T) {
	t.Parallel()
	for story, want := range map[string]check.Kind{
		"start reserve charge confirm completed":           "",
		"start reserve release compensated":                "",
		"start reserve":                                    check.Unfinished,
		"reserve charge confirm completed":                 check.Phantom,
		"start reserve compensated":                        check.Unbalanced,
		"start release reserve compensated":                check.Unbalanced,
		"start reserve charge charge confirm completed":    check.Unbalanced,
		"start reserve charge confirm completed completed": check.Unbalanced,
	} {
		requireOnly(t, want, check.Check(check.History{Sagas: map[int64][]string{1: strings.Fields(story)}}, ""))
	}
}

func requireOnly(t *testing.T, kind check.Kind, report check.Report) {
	t.Helper()
	want := map[check.Kind]int{kind: 1}
	delete(want, "")
	require.Equal(t, want, report.Violations, report.Examples)
}

func TestTheCheckerSharesNoCodeWithTheLibrary(t *testing.T) {
	t.Parallel()
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(deps), "millrace-go"), "only itself")
}
