package engine

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	errPassing   = errors.New("try again")
	errPermanent = retry.Permanent(errPassing)
	errSnoozed   = &retry.Advice{Err: errPassing, After: time.Hour, Uncounted: true}
)

// A message meets any results, in streaks, through any number of stays in the inbox. The
// model counts the failures that are the message's own, and says when it may be a dead letter.
func TestDecisionsAgreeWithTheirModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy := &retry.Policy{MaxAttempts: rapid.IntRange(1, 5).Draw(t, "max"), MinBackoff: time.Second, MaxBackoff: time.Minute}
		hasInbox := rapid.Bool().Draw(t, "inbox")
		if !hasInbox {
			policy = nil
		}
		var h history
		size := rapid.SampledFrom([]int{1, 1, 7, 500}).Draw(t, "group")
		attempts, conflicts, losses := 0, 0, 0
		for range 30 {
			r := result{
				outcome: outcome(rapid.IntRange(int(mustWait), int(databaseRefused)).Draw(t, "outcome")),
				err:     rapid.SampledFrom([]error{errPassing, errPassing, errPermanent, errSnoozed}).Draw(t, "err"),
				outage:  rapid.IntRange(0, 3).Draw(t, "outage") == 0,
			}
			for range rapid.SampledFrom([]int{1, 1, 10, 60}).Draw(t, "streak") {
				if h.maxGroup > 0 {
					size = h.maxGroup
				}
				r.groupSize = size
				var d decision
				d, h = decide(policy, h, r)

				blamed := r.outcome == failed
				switch r.outcome {
				case conflicted:
					conflicts++
					blamed = conflicts > 50
				case connectionLost, unanswered:
					losses++
					blamed = losses > 8
				}
				permanent := errors.Is(r.err, errPermanent)
				counts := blamed && size == 1 && r.outcome != unanswered && !errors.Is(r.err, errSnoozed) && (permanent || !r.outage)
				if counts && hasInbox {
					attempts++
				}
				require.NotEqual(t, ack, d.action, "it was acked without having taken effect")
				require.Equal(t, hasInbox, d.action != returnError && (hasInbox || d.action == keep))
				switch {
				case blamed && size > 1:
					require.Equal(t, tryAgain, d.action)
					require.Less(t, h.maxGroup, size, "the group does not shrink")
				case blamed, r.outcome == refused, r.outcome == mustWait:
					require.Contains(t, []action{keep, returnError}, d.action)
				case r.outcome != gaveWay:
					require.Contains(t, []action{tryAgain, handBack}, d.action, "it was blamed for what is not its fault")
				}
				if d.action == keep && r.outcome != mustWait {
					require.Equal(t, attempts, d.Attempts)
					require.Equal(t, r.outcome == refused || counts && (permanent || attempts >= policy.MaxAttempts), d.Dead)
					require.True(t, d.Dead || d.Wait > 0, "it would be retried without a pause")
				}
				if d.Dead {
					attempts = 0 // a person retries it
				}
				if d.action != tryAgain {
					h, conflicts, losses = history{attempts: attempts}, 0, 0
				}
			}
		}
		d, _ := decide(policy, h, result{outcome: tookEffect, groupSize: size})
		require.Equal(t, decision{action: ack}, d)
	})
}

// The model keeps every failure since the last success, and counts the keys among them that are evidence.
func TestTheBreakerAgreesWithItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b breaker
		now, lastSuccess := time.Unix(1, 0), time.Time{}
		failingSince := map[byte]time.Time{}
		evidence := map[byte]bool{}
		for range 200 {
			now = now.Add(time.Second)
			key, wasOpen := rapid.ByteRange(0, 24).Draw(t, "key"), b.open
			if rapid.IntRange(0, 30).Draw(t, "luck") == 7 {
				require.Equal(t, wasOpen, b.succeeded(now))
				delete(failingSince, key)
				clear(evidence)
				lastSuccess = now
			} else {
				if failingSince[key].IsZero() || rapid.Bool().Draw(t, "new message") {
					failingSince[key] = now
				}
				if failingSince[key].After(lastSuccess) {
					evidence[key] = true
				}
				opened := b.failed(store.Lane{key}, failingSince[key])
				require.Equal(t, b.open && !wasOpen, opened)
			}
			require.Equal(t, len(evidence) >= outageKeys, b.open)
			require.LessOrEqual(t, len(b.failing), outageKeys)
		}
	})
}

func TestProbesPassARunOfBadMessagesSoonAndThenSlowDown(t *testing.T) {
	probesIn := func(length time.Duration) (probes int) {
		var b breaker
		start := time.Unix(1, 0)
		for now := start; now.Sub(start) < length; now = now.Add(b.untilProbe(now)) {
			b.probed(now)
			probes++
		}
		return probes
	}
	require.Greater(t, probesIn(time.Minute), 1000)
	require.Less(t, probesIn(20*time.Minute), 5000)
	require.Equal(t, 3600, probesIn(3*time.Hour)-probesIn(2*time.Hour))
}
