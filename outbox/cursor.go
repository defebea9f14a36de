package outbox

import (
	"maps"
	"slices"
)

// position is how far the log has been read: every seq up to high, except those
// in gaps. A seq is drawn before its transaction commits, so a gap is either a
// row that is still to come or one that was rolled back.
type position struct {
	high int64
	gaps []gap // in order; never changed in place, so a position can be handed on
}

// gap is the range [from, to) of seqs not yet seen.
type gap struct {
	from, to int64
	owners   *owners // nil until the next survey
}

// writer is a transaction that has drawn a seq and not yet ended.
type writer struct {
	xid int64 // 0 until it has written a row
	// recovered marks a prepared transaction that has outlived a restart. It has
	// a new name, so it may be any writer that was known before.
	recovered bool
}

// owners are the writers that might still fill some gaps.
type owners struct {
	writers map[string]writer // by virtual transaction id
	// steady: the last survey changed nothing. searched: a read has looked at
	// these gaps since the writers last changed.
	steady, searched bool
}

// dormant gaps can be left out of a read in whose snapshot all their owners are
// still running. That spares every poll the rows of a long, large transaction.
func (o *owners) dormant() bool {
	if o == nil || !o.steady || !o.searched {
		return false
	}
	for _, w := range o.writers {
		if w.xid == 0 {
			return false
		}
	}
	return true
}

// cursor decides what to read next, and when a gap can be given up. It does so
// by proof and never by time: once every writer that was running after a gap was
// seen has ended, a later read that finds no row there closes it.
type cursor struct{ position }

// eachOwners yields the gaps in runs that share their owners.
func (c *cursor) eachOwners(yield func(*owners, []gap) bool) {
	for rest := c.gaps; len(rest) > 0; {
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

// plan returns the gaps that the next read must search, and the xids that must
// be running in its snapshot for it to be right in skipping the others.
func (c *cursor) plan() (search []gap, running []int64) {
	for o, gaps := range c.eachOwners {
		if !o.dormant() {
			search = append(search, gaps...)
			continue
		}
		for _, w := range o.writers {
			running = append(running, w.xid)
		}
	}
	slices.Sort(running)
	return search, slices.Compact(running)
}

// rouse makes the next read search every gap. It follows a read that had to be
// thrown away because a dormant gap's owner had ended.
func (c *cursor) rouse() {
	for o := range c.eachOwners {
		if o != nil {
			o.steady, o.searched = false, false
		}
	}
}

// survey takes in the writers that are running now.
func (c *cursor) survey(running map[string]writer) {
	next := make([]gap, 0, len(c.gaps))
	var last *owners
	for o, gaps := range c.eachOwners {
		now := &owners{writers: maps.Clone(running)}
		if o != nil {
			maps.DeleteFunc(now.writers, func(name string, w writer) bool {
				_, owned := o.writers[name]
				return !owned && !w.recovered
			})
			now.steady = maps.Equal(now.writers, o.writers)
			now.searched = now.steady && o.searched
		}
		// Sharing keeps the runs few while one long writer holds many gaps open.
		if last == nil || last.steady != now.steady || last.searched != now.searched || !maps.Equal(last.writers, now.writers) {
			last = now
		}
		for _, g := range gaps {
			next = append(next, gap{g.from, g.to, last})
		}
	}
	c.gaps = next
}

// advance takes in the seqs, in order, of a read that followed plan. A read that
// was cut short within the gaps has not searched them.
func (c *cursor) advance(seqs []int64, searched bool) {
	if searched {
		for o := range c.eachOwners {
			if o != nil {
				o.searched = true
			}
		}
	}
	dead := func(g gap) bool { return searched && g.owners != nil && len(g.owners.writers) == 0 }
	if len(seqs) == 0 && !slices.ContainsFunc(c.gaps, dead) {
		return
	}
	// Events above high can only add gaps, and an append changes no earlier position.
	next, old := c.gaps, []gap(nil)
	if searched || seqs[0] <= c.high {
		next, old = make([]gap, 0, len(c.gaps)), c.gaps
	}
	keep := func(g gap) {
		if g.from < g.to && !dead(g) {
			next = append(next, g)
		}
	}
	for _, g := range old {
		for ; len(seqs) > 0 && seqs[0] < g.to; seqs = seqs[1:] {
			keep(gap{g.from, seqs[0], g.owners})
			g.from = seqs[0] + 1
		}
		keep(g)
	}
	for _, seq := range seqs {
		keep(gap{from: c.high + 1, to: seq})
		c.high = seq
	}
	c.gaps = next
}

func (p position) equal(q position) bool {
	return p.high == q.high && slices.EqualFunc(p.gaps, q.gaps, func(a, b gap) bool { return a.from == b.from && a.to == b.to })
}

// bounds returns gaps as two arrays, for SQL.
func bounds(gaps []gap) (from, to []int64) {
	from, to = make([]int64, len(gaps)), make([]int64, len(gaps))
	for i, g := range gaps {
		from[i], to[i] = g.from, g.to
	}
	return from, to
}
