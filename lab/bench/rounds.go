package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/devstack"
)

// outcome is what came of a side: its figures in each round, up to a failure.
type outcome struct {
	rounds []figures
	err    error
}

// run reports on the groups that were finished before ctx ended.
func (s *stack) run(ctx context.Context, groups []group) *report {
	r := &report{Scale: s.scale, Rounds: s.rounds, Stack: s.description}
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
	sides, outcomes := g.sides(), map[*side]outcome{}
	if g.apache && s.apache == nil {
		var err error
		if s.apache, err = devstack.StartApacheKafka(ctx, devstack.ApacheKafkaConfig{}); err != nil {
			for _, side := range sides {
				outcomes[side] = outcome{err: err}
			}
			return outcomes
		}
		defer func() {
			s.apache.Close()
			s.apache = nil
		}()
	}
	for round := range s.rounds {
		for _, side := range sides {
			o := outcomes[side]
			if ctx.Err() != nil || o.err != nil || side.once && round > 0 {
				continue
			}
			fmt.Fprintf(s.progress, "%s %d/%d: %s: ", g.name, round+1, s.rounds, side.name)
			ours := slices.ContainsFunc(g.measures, func(m measure) bool { return m.ours == side })
			started := time.Now()
			if got, err := s.try(ctx, side, ours && s.cpuProfile != ""); err != nil {
				o.err = fmt.Errorf("%s: %w", side.name, err)
				fmt.Fprintln(s.progress, "FAILED:", err)
			} else {
				o.rounds = append(o.rounds, got)
				fmt.Fprintf(s.progress, "%s (%.1f s in all)\n", got, time.Since(started).Seconds())
			}
			outcomes[side] = o
		}
		// Neither side is always first, so a machine that drifts favours neither.
		slices.Reverse(sides)
	}
	return outcomes
}

func (f figures) String() string {
	var parts []string
	for _, u := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, u.format(f[u]))
	}
	return strings.Join(parts, ", ")
}
