package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/devstack"
)

// These decide how many rounds a measure gets, unless --rounds says.
const (
	leastRounds        = 3
	leastPreciseRounds = 6
	mostRounds         = 20
	// wantedMargin tells a difference of 10%.
	wantedMargin = 0.10
	// defaultTimeLimit is for each group.
	defaultTimeLimit = time.Minute
)

// run reports on the groups that were finished before ctx ended.
func (s *stack) run(ctx context.Context, groups []group) *report {
	r := &report{Scale: s.scale, Stack: s.description}
	for _, g := range groups {
		outcomes := s.runGroup(ctx, g)
		if ctx.Err() != nil {
			break
		}
		for _, m := range g.measures {
			r.add(m, outcomes[m.ours], outcomes[m.baseline])
		}
	}
	return r
}

func (s *stack) runGroup(ctx context.Context, g group) map[*side]outcome {
	defer s.dropKept()
	outcomes := map[*side]outcome{}
	if g.apache && s.apache == nil {
		var err error
		if s.apache, err = devstack.StartApacheKafka(ctx, devstack.ApacheKafkaConfig{}); err != nil {
			for _, side := range g.sides() {
				outcomes[side] = outcome{err: err}
			}
			return outcomes
		}
		defer func() {
			s.apache.Close()
			s.apache = nil
		}()
	}

	deadline := time.Now().Add(cmp.Or(s.timeLimit, g.timeLimit, defaultTimeLimit))
	for done := 0; len(g.measures) > 0 && ctx.Err() == nil; {
		started := time.Now()
		s.runRound(ctx, g, done, outcomes)
		done++
		if s.rounds > 0 {
			if done == s.rounds {
				break
			}
			continue
		}
		noTimeForAnother := time.Since(started) > time.Until(deadline)
		if done == mostRounds || done >= leastRounds && noTimeForAnother {
			break
		}
		g.measures = slices.DeleteFunc(slices.Clone(g.measures), func(m measure) bool {
			return g.settled(m, newRow(m, outcomes[m.ours], outcomes[m.baseline]), done)
		})
	}
	return outcomes
}

// runRound runs each of the group's sides once, and adds to their outcomes.
func (s *stack) runRound(ctx context.Context, g group, round int, outcomes map[*side]outcome) {
	sides := g.sides()
	if round%2 == 1 {
		// Neither side is always first, so a machine that drifts favours neither.
		slices.Reverse(sides)
	}
	for _, side := range sides {
		o := outcomes[side]
		if ctx.Err() != nil || o.err != nil || side.once && round > 0 {
			continue
		}
		fmt.Fprintf(s.progress, "%s, round %d: %s: ", g.name, round+1, side.name)
		ours := !side.bound && slices.ContainsFunc(g.measures, func(m measure) bool { return m.ours == side })
		started := time.Now()
		got, err := s.try(ctx, side, ours && s.cpuProfile != "")
		if err != nil {
			o.err = fmt.Errorf("%s: %w", side.name, err)
			fmt.Fprintln(s.progress, "FAILED:", err)
		} else {
			o.rounds = append(o.rounds, got)
			fmt.Fprintf(s.progress, "%s (%.1f s in all)\n", got, time.Since(started).Seconds())
		}
		outcomes[side] = o
	}
}

// settled reports whether a measure can do without more rounds: its figure is known
// well enough or, outside a precise group, its verdict is.
func (g group) settled(m measure, r row, rounds int) bool {
	if r.Result == failed {
		return true
	}
	judged := r.judged()
	if g.precise {
		return rounds >= leastPreciseRounds && judged.Margin <= wantedMargin
	}
	low, high := judged.Mean/(1+judged.Margin), judged.Mean*(1+judged.Margin)
	return rounds >= leastRounds && (judged.Margin <= wantedMargin || m.target.met(low) == m.target.met(high))
}

func (f figures) String() string {
	var parts []string
	for _, u := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, u.format(f[u]))
	}
	return strings.Join(parts, ", ")
}
