package engine

import (
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/store"
)

const (
	// A handler that has not asked for a connection after startWindow is taken to be busy
	// with something else, such as a call to another service.
	startWindow = 2 * time.Millisecond
	// connectionWait is about how long a handler that has started should wait for a connection.
	connectionWait = 20 * time.Millisecond
	// gatherFor is how long a group waits to fill while another one is running.
	gatherFor = 5 * time.Millisecond
	// After a conflict between groups, they take turns for serialFor.
	serialFor = time.Minute
	// maxCheckAge is how long a look-up holds. A claim that is made after it outlasts that
	// and the time limit together, and so is still there to stop a second one.
	maxCheckAge = store.MinRetention / 3
)

// startQueue has the chains that have been looked up, and says when their handlers start.
//
// Handlers do not start all at once, only to queue for a connection with their clocks
// running. They start as fast as connections come free, or as fast as they show that they
// need none yet.
type startQueue struct {
	ready []*chain
	// expected counts the runs that want a connection or soon will. starting has, oldest
	// first, those that were counted for being new.
	expected int
	starting []*run
	// groups counts the runs that may have more than one delivery.
	groups      int
	lastGroup   time.Time
	serialUntil time.Time
	// probes counts up to the next probe of a stored message.
	probes int
	timer  *time.Timer
}

// add puts the halves of a failed group first, so that its offender is soon found.
func (q *startQueue) add(c *chain) {
	if c.deliveries[0].history.maxGroup > 0 {
		q.ready = slices.Insert(q.ready, 0, c)
	} else {
		q.ready = append(q.ready, c)
	}
}

// startNext starts a run or sets a chain aside, and reports whether to call it again.
func (h *handler) startNext() bool {
	q := &h.starts
	if len(q.ready) == 0 || !h.withinLimits() {
		return false
	}
	now, i := time.Now(), 0
	if h.breaker.open {
		if wait := h.breaker.untilProbe(now); wait > 0 {
			h.dispatchIn(wait)
			return false
		}
		i = q.pickProbe()
	}
	c := q.ready[i]
	if c.empty() || now.Sub(c.checkedAt) > maxCheckAge {
		q.remove(i)
		h.tryAgain(c, 0)
		return true
	}
	first := c.deliveries[0]
	obstacle, blocked := first.obstacle()
	if !blocked && !h.mayStart(first, now) {
		return false
	}
	size := first.work.size
	if first.history.maxGroup > 0 {
		size = first.history.maxGroup
	}
	if h.breaker.open {
		h.breaker.probed(now)
		q.probes++
		if blocked {
			q.probes = 0 // it is stored without being run, so let a stored one run next
		}
		size = 1
	}
	q.remove(i)
	if blocked {
		h.conclude(c, 1, obstacle)
	} else {
		h.start(q.gather(c, h.limits.groupSize(size)), now)
	}
	return true
}

func (q *startQueue) remove(i int) {
	if i > 0 {
		q.ready = slices.Delete(q.ready, i, i+1)
		return
	}
	q.ready[0] = nil
	q.ready = q.ready[1:]
}

const storedProbeEvery = 8

// pickProbe mostly returns the newest live message, which is the most likely to lie beyond a
// run of bad ones. Now and then, or if there is none, it returns the oldest stored one.
func (q *startQueue) pickProbe() int {
	isStored := func(c *chain) bool { return !c.empty() && c.deliveries[0].stored != nil }
	stored := slices.IndexFunc(q.ready, isStored)
	if stored >= 0 && q.probes%storedProbeEvery == 0 {
		return stored
	}
	for i, c := range slices.Backward(q.ready) {
		if !isStored(c) {
			return i
		}
	}
	return stored
}

// mayStart reports whether a run may start with the delivery. If time alone will change
// that, it sets the timer.
func (h *handler) mayStart(first *Delivery, now time.Time) bool {
	q := &h.starts
	for len(q.starting) > 0 && (q.starting[0].asked || now.Sub(q.starting[0].started) >= startWindow) {
		if !q.starting[0].asked {
			q.expect(q.starting[0], false)
		}
		q.starting[0] = nil
		q.starting = q.starting[1:]
	}
	connections := h.share.Connections()
	served := time.Duration(connections) * connectionWait / max(h.share.UsualHold(), 1)
	if q.expected >= min(max(int(served), 1), 2*connections) {
		if len(q.starting) > 0 {
			h.dispatchIn(startWindow - now.Sub(q.starting[0].started))
		}
		return false
	}
	if first.work.size == 1 || q.groups == 0 {
		return true
	}
	if q.groups >= first.work.maxGroups(connections) {
		return false
	}
	if now.Before(q.serialUntil) {
		h.dispatchIn(q.serialUntil.Sub(now))
		return false
	}
	// A stream of tiny groups would cost more than it gains.
	wait := gatherFor - now.Sub(q.lastGroup)
	if wait > 0 && first.history.maxGroup == 0 && !q.hasReady(first.work.size/2) {
		h.dispatchIn(wait)
		return false
	}
	return true
}

func (q *startQueue) hasReady(deliveries int) bool {
	for _, c := range q.ready {
		deliveries -= c.checked
		if deliveries <= 0 {
			return true
		}
	}
	return false
}

// expect sets whether a run counts as wanting a connection.
func (q *startQueue) expect(r *run, expected bool) {
	switch {
	case expected && !r.expected:
		q.expected++
	case !expected && r.expected:
		q.expected--
	}
	r.expected = expected
}

// dispatchIn has dispatch called after a wait, in place of any earlier such request.
func (h *handler) dispatchIn(wait time.Duration) {
	if h.starts.timer != nil {
		h.starts.timer.Reset(wait)
		return
	}
	h.starts.timer = time.AfterFunc(wait, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.dispatch()
	})
}

// gather returns the chains of a group that starts with the given one, which has left the
// queue. It sets how many deliveries of each are in the group.
func (q *startQueue) gather(lead *chain, size int) []*chain {
	first := lead.deliveries[0]
	if first.stored != nil && first.stored.run.Suspect {
		size = 1
	}
	chains := []*chain{lead}
	size -= lead.take(first.work, size)
	if size == 0 {
		return chains
	}
	q.ready = slices.DeleteFunc(q.ready, func(c *chain) bool {
		if size == 0 || c.empty() || !c.deliveries[0].mayJoin(first) || c.checkedAt.Before(lead.checkedAt.Add(-time.Minute)) {
			return false
		}
		size -= c.take(first.work, size)
		if c.inRun > 0 {
			chains = append(chains, c)
		}
		return c.inRun > 0
	})
	return chains
}

// take sets inRun to cover at most limit deliveries that can run, with any repeats between
// them, and returns how many can run.
func (c *chain) take(work *Work, limit int) (taken int) {
	for _, d := range c.deliveries[:c.checked] {
		if taken == limit {
			break
		}
		if !d.isRepeat() {
			if _, blocked := d.obstacle(); blocked || d.work != work {
				break
			}
			taken++
		}
		c.inRun++
	}
	return taken
}

// mayJoin keeps messages that have failed from making a group of healthy ones fail.
func (d *Delivery) mayJoin(first *Delivery) bool {
	suspect := d.stored != nil && d.stored.run.Suspect
	return !suspect && d.history.maxGroup == first.history.maxGroup && (d.history.attempts > 0) == (first.history.attempts > 0)
}
