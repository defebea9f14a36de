// Package check compares what was committed with what took effect. It imports
// nothing of Millrace and reads none of its tables, so the two cannot share a mistake.
package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Row is an event as it was written, or as it took effect. Turn is its place among
// those of its key, drawn under the key's row lock and so in the order of commit.
type Row struct {
	Topic   string
	Key, ID int64
	Turn    int64
}

// History is all that a run committed.
type History struct {
	Written, Effects []Row
	// Mirrored is the effects of a second handler of one topic, which is paused and replayed.
	Mirrored []Row
	// Sagas holds what each saga did: "start" or "trip", its actions, its undos and how it ended.
	Sagas    map[int64][]string
	Timeouts []Timeout
	// Replies holds when the broker first had the answer to each step.
	Replies map[Step]time.Time
	Spells  []Spell
	// GivenUp counts the messages that became dead letters only because something
	// that their handler calls was down.
	GivenUp int
	// LastValues holds the id in the last record of each key of the topic Compacted.
	Compacted  string
	LastValues map[int64]int64
}

// Kind is a way to break a promise.
type Kind string

// The kinds of violation.
const (
	Lost       Kind = "lost"
	Doubled    Kind = "doubled"
	Phantom    Kind = "never committed"
	Disordered Kind = "out of order"
	Stale      Kind = "stale last value"
	Unfinished Kind = "saga not final"
	Unbalanced Kind = "saga not all or nothing"
	Impatient  Kind = "saga timed out wrongly"
	Stalled    Kind = "held back"
	Abandoned  Kind = "given up in an outage"
)

// Report is the checker's verdict.
type Report struct {
	Violations map[Kind]int
	// Examples holds the first few of each kind.
	Examples               []string
	Completed, Compensated int
	// Trips counts those of them that fork and wait.
	Trips int
	// TimedOut counts the sagas that were right to time out.
	TimedOut int
}

func (r *Report) add(kind Kind, format string, args ...any) {
	if r.Violations[kind]++; r.Violations[kind] <= 5 {
		r.Examples = append(r.Examples, string(kind)+": "+fmt.Sprintf(format, args...))
	}
}

// Check judges a history. It sorts h.Effects.
func Check(h History) Report {
	r := Report{Violations: map[Kind]int{}}
	written := make(map[int64]Row, len(h.Written))
	for _, w := range h.Written {
		written[w.ID] = w
	}
	slices.SortFunc(h.Effects, func(a, b Row) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Turn, b.Turn)) })

	seen, latest := make(map[int64]bool, len(h.Written)), map[int64]int64{}
	for _, e := range h.Effects {
		switch w, ok := written[e.ID]; {
		case !ok || w.Key != e.Key || w.Topic != e.Topic:
			r.add(Phantom, "%+v", e)
		case seen[e.ID]:
			r.add(Doubled, "%+v", w)
		case w.Turn > latest[w.Key]:
			seen[e.ID], latest[w.Key] = true, w.Turn
		default:
			seen[e.ID] = true
			r.add(Disordered, "%+v after turn %d", w, latest[w.Key])
		}
	}
	for _, w := range h.Written {
		if !seen[w.ID] {
			r.add(Lost, "%+v", w)
		}
	}
	r.lastValues(h)
	for _, id := range slices.Sorted(maps.Keys(h.Sagas)) {
		r.saga(id, h.Sagas[id])
	}
	for _, t := range h.Timeouts {
		r.timeout(t, h)
	}
	for _, spell := range h.Spells {
		for _, stall := range spell.Stalls() {
			r.add(Stalled, "%s", stall)
		}
	}
	if h.GivenUp > 0 {
		r.Violations[Abandoned] = h.GivenUp
	}
	return r
}

func (r *Report) lastValues(h History) {
	newest := map[int64]Row{}
	for _, w := range h.Written {
		if w.Topic == h.Compacted && w.Turn > newest[w.Key].Turn {
			newest[w.Key] = w
		}
	}
	for _, key := range slices.Sorted(maps.Keys(newest)) {
		if h.LastValues[key] != newest[key].ID {
			r.add(Stale, "%+v is the newest, and the last record has id %d", newest[key], h.LastValues[key])
		}
	}
}

// Mirror judges the second handler of a topic as [Check] does the first.
func (r *Report) Mirror(h History, topic string) {
	written := slices.DeleteFunc(slices.Clone(h.Written), func(w Row) bool { return w.Topic != topic })
	second := Check(History{Written: written, Effects: h.Mirrored})
	for kind, n := range second.Violations {
		r.Violations[kind] += n
	}
	for _, example := range second.Examples {
		r.Examples = append(r.Examples, "in the mirror, "+example)
	}
}

func (r *Report) saga(id int64, did []string) {
	if len(did) > 0 && did[0] == "trip" {
		r.trip(id, did)
		return
	}
	switch story := strings.Join(did, " "); story {
	case "start reserve charge confirm completed":
		r.Completed++
	case "start compensated", "start reserve release compensated", "start reserve charge refund release compensated":
		r.Compensated++
	default:
		kind := Unbalanced
		if !slices.Contains(did, "start") {
			kind = Phantom
		} else if !slices.Contains(did, "completed") && !slices.Contains(did, "compensated") {
			kind = Unfinished
		}
		r.add(kind, "saga %d: %s", id, story)
	}
}
