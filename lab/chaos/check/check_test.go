package check_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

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
		requireOnly(t, want, check.Check(h))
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
		requireOnly(t, want, check.Check(check.History{Sagas: map[int64][]string{1: strings.Fields(story)}}))
	}
}

func TestATripMustEndOnceWithAllOrNothing(t *testing.T) {
	t.Parallel()
	for story, want := range map[string]check.Kind{
		"trip hotel signal flight ticket completed signal":  "",
		"trip hotel flight unflight unhotel compensated":    "",
		"trip aborted compensated":                          "",
		"trip hotel flight signal":                          check.Unfinished,
		"trip hotel flight ticket completed":                check.Unbalanced,
		"trip hotel flight signal aborted ticket completed": check.Unbalanced,
		"trip hotel signal ticket flight completed":         check.Unbalanced,
		"trip hotel flight car signal ticket completed":     check.Unbalanced,
		"trip hotel flight unhotel compensated":             check.Unbalanced,
		"trip unhotel hotel compensated":                    check.Unbalanced,
		"trip hotel unhotel unhotel compensated":            check.Unbalanced,
	} {
		requireOnly(t, want, check.Check(check.History{Sagas: map[int64][]string{1: strings.Fields(story)}}))
	}
	requireOnly(t, check.Impatient, check.Check(check.History{
		Sagas:    map[int64][]string{1: {"trip", "signal", "compensated"}},
		Timeouts: []check.Timeout{{Step: check.Step{Saga: 1, Name: "approve"}}},
	}))
}

func TestASagaMayTimeOutOnlyPastItsDeadlineAndWithoutAReplyInTime(t *testing.T) {
	t.Parallel()
	due := time.Unix(1_000, 0)
	early, late := due.Add(-time.Second), due.Add(time.Second)
	charge := check.Step{Saga: 1, Name: "charge"}
	for name, c := range map[string]struct {
		replies map[check.Step]time.Time
		ended   time.Time
		want    check.Kind
	}{
		"no reply":                    {nil, late, ""},
		"a late reply":                {map[check.Step]time.Time{charge: late}, late, ""},
		"a reply too close to call":   {map[check.Step]time.Time{charge: due.Add(-time.Millisecond)}, late, ""},
		"only other replies in time":  {map[check.Step]time.Time{{Saga: 1, Name: "reserve"}: early, {Saga: 2, Name: "charge"}: early}, late, ""},
		"a reply in time":             {map[check.Step]time.Time{charge: early}, late, check.Impatient},
		"ended before it was overdue": {nil, early, check.Impatient},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := check.History{Timeouts: []check.Timeout{{Step: charge, Due: due, Ended: c.ended}}, Replies: c.replies}
			requireOnly(t, c.want, check.Check(h))
		})
	}
}

func TestKeysThatFellBehindInASpellFailARunThatEndedWell(t *testing.T) {
	t.Parallel()
	for behind, want := range map[int]check.Kind{0: "", 2: "", 3: check.Stalled, 20: check.Stalled} {
		spell := check.Spell{Name: "hung-handler"}
		for range 100 { // a topic that is ahead makes up for no other
			spell.Keys = append(spell.Keys, check.Progress{Topic: "ahead", Written: 5, Handled: 9})
		}
		for key := range 20 {
			progress := check.Progress{Topic: "t", Written: 5, Handled: 5}
			if key < behind {
				progress.Handled--
			}
			spell.Keys = append(spell.Keys, progress)
		}
		requireOnly(t, want, check.Check(check.History{Spells: []check.Spell{spell}}))
	}
}

func TestAnOutageMustLeaveNoDeadLetter(t *testing.T) {
	t.Parallel()
	requireOnly(t, check.Abandoned, check.Check(check.History{GivenUp: 1}))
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

func TestTheLastValueOfACompactedKeyMustBeItsNewest(t *testing.T) {
	t.Parallel()
	rows := []check.Row{{Topic: "t", Key: 1, ID: 10, Turn: 1}, {Topic: "t", Key: 1, ID: 20, Turn: 2}}
	for last, want := range map[int64]check.Kind{20: "", 10: check.Stale, 0: check.Stale} {
		requireOnly(t, want, check.Check(check.History{Written: rows, Effects: rows, Compacted: "t", LastValues: map[int64]int64{1: last}}))
	}
}
