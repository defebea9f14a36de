package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
)

// lookupQueue gathers a handler's chains, so that one statement looks them all up.
type lookupQueue struct {
	waiting []*chain
	busy    bool
	// reserved has the ids of the deliveries that have been looked up and are not yet
	// settled. With each are the chains that start with a copy, and wait for it.
	reserved map[string][]*chain
}

// part is the first deliveries of a chain, as they were when work on them began.
type part struct {
	chain      *chain
	deliveries []*Delivery
	// upcoming asks about the key's next messages. See [preview].
	upcoming []store.Lookup
}

// remaining counts the deliveries that have not been withdrawn since.
func (p part) remaining() int {
	n := slices.IndexFunc(p.deliveries, func(d *Delivery) bool { return closed(d.done) })
	if n < 0 {
		return len(p.deliveries)
	}
	return n
}

// startLookUp lets chains gather for as long as more are ready to run than are waiting here.
func (h *handler) startLookUp() {
	q := &h.lookups
	gathering := len(q.waiting) < len(h.starts.ready) && !h.breaker.open
	if q.busy || len(q.waiting) == 0 || gathering {
		return
	}
	var parts []part
	var taken []*Delivery
	for _, c := range q.waiting {
		if n := h.reserveIDs(c); n > 0 {
			taken = append(taken, c.deliveries[:n]...)
			parts = append(parts, part{chain: c, deliveries: taken[len(taken)-n:]})
		}
	}
	q.waiting = nil
	if len(taken) == 0 {
		return
	}
	h.addPreviews(parts)
	q.busy = true
	ctx := h.ctx
	go func() {
		lookups := make([]*store.Lookup, 0, len(taken))
		for _, d := range taken {
			lookups = append(lookups, &d.lookup)
		}
		for _, p := range parts {
			for i := range p.upcoming {
				lookups = append(lookups, &p.upcoming[i])
			}
		}
		h.finishLookUp(parts, h.queue.LookUp(ctx, lookups))
	}()
}

// reserveIDs reserves the ids of a chain's first deliveries, up to one that is a copy of
// another under way, and returns how many those are. Copies thus take turns, and the later
// one is found to be a repeat without reaching the handler.
func (h *handler) reserveIDs(c *chain) int {
	for i, d := range c.deliveries {
		id := d.lookup.ID
		if copies, taken := h.lookups.reserved[id]; taken {
			if i == 0 {
				h.lookups.reserved[id] = append(copies, c)
			}
			return i
		}
		d.reserved, h.lookups.reserved[id] = id, nil
	}
	return len(c.deliveries)
}

func (h *handler) releaseID(d *Delivery) {
	if d.reserved != "" {
		h.lookups.waiting = append(h.lookups.waiting, h.lookups.reserved[d.reserved]...)
		delete(h.lookups.reserved, d.reserved)
		d.reserved = ""
	}
}

// uncheck forgets the look-up of a chain's deliveries from the given one on.
func (h *handler) uncheck(c *chain, from int) {
	for _, d := range c.deliveries[from:] {
		h.releaseID(d)
	}
	c.checked = from
}

func (h *handler) finishLookUp(parts []part, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.dispatch()
	h.lookups.busy = false
	if err != nil {
		h.databaseFailed(parts, fmt.Errorf("middleware: look the event up: %w", err))
		return
	}
	now := time.Now()
	for _, p := range parts {
		c := p.chain
		c.checked, c.checkedAt = p.remaining(), now
		for i, d := range c.deliveries[:c.checked] {
			if d.isAnotherEvent() {
				d.takeOwnID()
				h.uncheck(c, i)
				break
			}
			d.progress.KnownNew = d.progress.KnownNew || !d.lookup.TooOld
		}
		h.keepPreview(p)
		h.advance(c)
	}
}

// databaseFailed concludes the chains that a statement of Millrace's own was for.
func (h *handler) databaseFailed(parts []part, err error) {
	r := databaseResult(err)
	for _, p := range parts {
		h.conclude(p.chain, 1, r)
	}
	h.logDatabaseWait(parts[0].deliveries[0], err)
}

// logDatabaseWait says, about once a minute, that a handler waits for the database.
func (h *handler) logDatabaseWait(d *Delivery, err error) {
	if d.history.waits >= 3 && time.Since(h.loggedWait) > time.Minute {
		h.loggedWait = time.Now()
		h.log.Warn("messages are waiting for the database", "error", err)
	}
}

func (d *Delivery) isRepeat() bool { return d.lookup.Earlier != nil }

// isAnotherEvent reports whether a message that has an earlier one's id is not its repeat.
// A stream processor makes such messages when it copies its input's headers to its outputs.
func (d *Delivery) isAnotherEvent() bool {
	event, earlier := &d.lookup.Event, d.lookup.Earlier
	switch {
	case earlier == nil || earlier.Fingerprint == nil || d.ownID:
		return false
	case event.Fingerprint.OtherKey(*earlier.Fingerprint):
		return true
	case !event.Fingerprint.OtherPayload(*earlier.Fingerprint):
		return false
	}
	// A producer may send an event again with another payload, such as one that says when it
	// was sent. It then has a new time too, where a copy of its headers would have the old one.
	another := !d.handler.engine.CustomID
	if event.Position == nil && event.Time != nil && earlier.Time != nil {
		another = event.Time.Equal(*earlier.Time)
	}
	if !another {
		d.handler.log.Warn("message is dropped as a repeat, although its payload differs from the first one's", "event_id", event.ID)
	}
	return another
}

// takeOwnID makes the delivery a dead letter, unless it has been one before.
func (d *Delivery) takeOwnID() {
	event := d.lookup.Event
	event.ID = event.OwnID()
	d.setEvent(event)
	d.ownID, d.refusal = true, retry.Permanent(store.ErrIDTaken)
}

// obstacle returns why a delivery that has been looked up, and is no repeat, must not run.
func (d *Delivery) obstacle() (r result, found bool) {
	switch {
	case d.refusal != nil:
		return result{outcome: refused, err: d.refusal}, true
	case !d.progress.KnownNew:
		return result{outcome: refused, err: retry.Permanent(store.ErrTooOld)}, true
	case d.lookup.Held || d.suspect:
		return result{outcome: mustWait}, true
	}
	return result{}, false
}
