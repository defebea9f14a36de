// Package cursor tracks how far the log has been read, and decides when a missing seq
// can be given up. It does no I/O.
package cursor

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

// Position is how far the log has been read: every seq up to High, except those
// in Gaps. A seq is drawn before its transaction commits, so a gap is either a
// row that is still to come or one that was rolled back.
type Position struct {
	High int64
	Gaps []Gap // in order; never changed in place, so a position can be handed on
}

// Gap is the range [From, To) of seqs not yet seen.
type Gap struct {
	From, To int64
	owners   *owners // nil until the next survey
}

// Abandoned reports that every writer that could have filled the gap had ended by the last survey.
func (g Gap) Abandoned() bool { return g.owners != nil && len(g.owners.writers) == 0 }

// Writer is a transaction that has drawn a seq and not yet ended.
type Writer struct {
	XID int64 // 0 until it has written a row
	// Recovered marks a prepared transaction that has outlived a restart. It has
	// a new name, so it may be any writer that was known before.
	Recovered bool
}

// owners are the writers that might still fill some gaps.
type owners struct {
	writers map[string]Writer // by virtual transaction id
	// steady: the last survey changed nothing. searched: a read has looked at
	// these gaps since the writers last changed.
	steady, searched bool
}

// skippable reports that the gaps can be left out of a read in whose snapshot all their
// owners are still running. That spares every poll the rows of a long, large transaction.
func (o *owners) skippable() bool {
	if o == nil || !o.steady || !o.searched {
		return false
	}
	for _, w := range o.writers {
		if w.XID == 0 {
			return false
		}
	}
	return true
}

// Cursor decides what to read next, and when a gap can be given up. It does so
// by proof and never by time: once every writer that was running after a gap was
// seen has ended, a later read that finds no row there closes it.
type Cursor struct{ Position }

// eachOwners yields the gaps in runs that share their owners.
func (c *Cursor) eachOwners(yield func(*owners, []Gap) bool) {
	for rest := c.Gaps; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].owners == rest[0].owners {
			n++
		}
		if !yield(rest[0].owners, rest[:n]) {
			return
		}
		rest = rest[n:]
	}
}

// Plan returns the gaps that the next read must search, and the xids that must
// be running in its snapshot for it to be right in skipping the others.
func (c *Cursor) Plan() (search []Gap, running []int64) {
	for o, gaps := range c.eachOwners {
		if !o.skippable() {
			search = append(search, gaps...)
			continue
		}
		for _, w := range o.writers {
			running = append(running, w.XID)
		}
	}
	slices.Sort(running)
	return search, slices.Compact(running)
}

// SearchAllGaps makes the next read search every gap. It follows a read that had to be
// thrown away because a skipped gap's owner had ended.
func (c *Cursor) SearchAllGaps() {
	for o := range c.eachOwners {
		if o != nil {
			o.steady, o.searched = false, false
		}
	}
}

// Survey takes in the writers that were running at some time after High had reached high.
// That says nothing about the gaps above it. Surveys must come in the order in which they were made.
func (c *Cursor) Survey(running map[string]Writer, high int64) {
	next := make([]Gap, 0, len(c.Gaps))
	var last *owners
	for o, gaps := range c.eachOwners {
		now := &owners{writers: maps.Clone(running)}
		if o != nil {
			maps.DeleteFunc(now.writers, func(name string, w Writer) bool {
				_, owned := o.writers[name]
				return !owned && !w.Recovered
			})
			now.steady = maps.Equal(now.writers, o.writers)
			now.searched = now.steady && o.searched
		}
		// Sharing keeps the runs few while one long writer holds many gaps open.
		if last == nil || last.steady != now.steady || last.searched != now.searched || !maps.Equal(last.writers, now.writers) {
			last = now
		}
		for _, g := range gaps {
			if g.From < high {
				g.owners = last
			}
			next = append(next, g)
		}
	}
	c.Gaps = next
}

// Advance takes in the seqs, in order, of a read that followed Plan. A read that
// was cut short within the gaps has not searched them.
func (c *Cursor) Advance(seqs []int64, searched bool) {
	if searched {
		for o := range c.eachOwners {
			if o != nil {
				o.searched = true
			}
		}
	}
	dead := func(g Gap) bool { return searched && g.Abandoned() }
	if len(seqs) == 0 && !slices.ContainsFunc(c.Gaps, dead) {
		return
	}
	// Events above high can only add gaps, and an append changes no earlier position.
	next, old := c.Gaps, []Gap(nil)
	if searched || seqs[0] <= c.High {
		next, old = make([]Gap, 0, len(c.Gaps)), c.Gaps
	}
	keep := func(g Gap) {
		if g.From < g.To && !dead(g) {
			next = append(next, g)
		}
	}
	for _, g := range old {
		for ; len(seqs) > 0 && seqs[0] < g.To; seqs = seqs[1:] {
			keep(Gap{g.From, seqs[0], g.owners})
			g.From = seqs[0] + 1
		}
		keep(g)
	}
	for _, seq := range seqs {
		keep(Gap{From: c.High + 1, To: seq})
		c.High = seq
	}
	c.Gaps = next
}

// Equal ignores what is known about the gaps' owners.
func (p Position) Equal(q Position) bool {
	return p.High == q.High && slices.EqualFunc(p.Gaps, q.Gaps, func(a, b Gap) bool { return a.From == b.From && a.To == b.To })
}

// Without returns the position with gaps for seqs, which are in order and have been read.
func (p Position) Without(seqs []int64) Position {
	gaps := slices.Clone(p.Gaps)
	for i, seq := range seqs {
		if i > 0 && seq == seqs[i-1]+1 {
			gaps[len(gaps)-1].To++
		} else {
			gaps = append(gaps, Gap{From: seq, To: seq + 1})
		}
	}
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.From, b.From) })
	return Position{High: p.High, Gaps: gaps}
}

// Bounds returns gaps as two arrays, for SQL.
func Bounds(gaps []Gap) (from, to []int64) {
	from, to = make([]int64, len(gaps)), make([]int64, len(gaps))
	for i, g := range gaps {
		from[i], to[i] = g.From, g.To
	}
	return from, to
}

// Has reports whether seq has been read.
func (p Position) Has(seq int64) bool {
	if seq > p.High {
		return false
	}
	i := sort.Search(len(p.Gaps), func(i int) bool { return p.Gaps[i].To > seq })
	return i == len(p.Gaps) || seq < p.Gaps[i].From
}
