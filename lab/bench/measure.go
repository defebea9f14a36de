package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// group is a set of measures whose sides take turns. A side that several of them
// share runs once a round.
type group struct {
	name string
	// rank is the group's place in the report.
	rank int
	// optional groups run only under --all or --run.
	optional bool
	// apache groups run on Apache Kafka whatever --broker says.
	apache bool
	// precise groups are quoted as figures, so a clear verdict does not end their rounds.
	precise bool
	// timeLimit is defaultTimeLimit if zero.
	timeLimit time.Duration
	measures  []measure
}

// measure is one row of the report.
type measure struct {
	name string
	// unit picks one of the sides' figures.
	unit unit
	ours *side
	// baseline is nil for a figure that stands alone.
	baseline *side
	target   target
}

// side is one thing to time. It fails unless its work was done correctly.
type side struct {
	name string
	// settings are printed below the table, each one once.
	settings []string
	// once: it takes too long to repeat, so its first figures stand for every round.
	once bool
	// bound: it is not Millrace, even where it stands in the place of ours.
	bound bool
	run   func(ctx context.Context, t *trial) (figures, error)
}

func (s *side) onlyOnce() *side {
	s.once = true
	return s
}

type unit string

const (
	perSecond   unit = "/s"
	p50         unit = "ms p50"
	p99         unit = "ms p99"
	megabytes   unit = "MB"
	roundTrips  unit = "round trips"
	bytesPerRow unit = "B/row"
	idleCPU     unit = "ms CPU/s"
	// These are for each message.
	processCPU  unit = "µs here"
	postgresCPU unit = "µs in PostgreSQL"
)

type figures map[unit]float64

// rateAndCPU leaves out the round trips, for a side that does not count them all.
func (f figures) rateAndCPU() figures {
	return figures{perSecond: f[perSecond], processCPU: f[processCPU], postgresCPU: f[postgresCPU]}
}

// target bounds ours divided by the baseline, or ours itself if there is no
// baseline. With the zero value a measure is only reported.
type target struct{ least, most float64 }

func atLeast(bound float64) target { return target{least: bound} }
func atMost(bound float64) target  { return target{most: bound} }

func (t target) met(value float64) bool { return value >= t.least && (t.most == 0 || value <= t.most) }

func (m measure) targetText() string {
	suffix := "x"
	if m.baseline == nil {
		suffix = " " + string(m.unit)
	}
	switch {
	case m.target.most != 0:
		return fmt.Sprintf("<= %g%s", m.target.most, suffix)
	case m.target.least != 0:
		return fmt.Sprintf(">= %g%s", m.target.least, suffix)
	}
	return ""
}

var registry []group

func register(g group) {
	for i := range g.measures {
		g.measures[i].name = g.name + "/" + g.measures[i].name
	}
	registry = append(registry, g)
	slices.SortStableFunc(registry, func(a, b group) int { return cmp.Compare(a.rank, b.rank) })
}

func pick(names *regexp.Regexp, optional bool) []group {
	var picked []group
	for _, g := range registry {
		g.measures = slices.DeleteFunc(slices.Clone(g.measures), func(m measure) bool { return !names.MatchString(m.name) })
		if len(g.measures) > 0 && (optional || !g.optional) {
			picked = append(picked, g)
		}
	}
	return picked
}

// sides lists each side once, with ours next to its baseline.
func (g group) sides() []*side {
	var sides []*side
	for _, m := range g.measures {
		for _, s := range []*side{m.ours, m.baseline} {
			if s != nil && !slices.Contains(sides, s) {
				sides = append(sides, s)
			}
		}
	}
	return sides
}
