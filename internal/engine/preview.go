package engine

import (
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// A preview is the look-up of a key's next messages, made by their UUIDs before they are sent.
// Without it each message of a busy key would pay for a look-up of its own.
//
// It holds only while every message of the key is acked, since any other end may put one in the inbox.
type preview struct {
	// at is when they were looked up.
	at time.Time
	// upcoming were all found to be new.
	upcoming []store.Lookup
}

const (
	previewLength = 32
	// A look-up of more than previewBelow keys is cheap enough for each.
	previewBelow = 16
	// maxPreviews bounds those of keys that never come back, as after a rebalance.
	maxPreviews = 256
)

// addPreviews adds the keys' next messages to a small look-up.
func (h *handler) addPreviews(parts []part) {
	if len(parts) > previewBelow || h.engine.CustomID {
		return
	}
	for i, p := range parts {
		d := p.deliveries[0]
		if p.chain.order == (order{}) || d.work.size > 1 {
			continue
		}
		ids := []string{d.lookup.ID}
		for _, next := range d.flow.Upcoming(previewLength) {
			id := pg.Name(next.UUID)
			if slices.Contains(ids, id) {
				break // a repeat must be looked up after its original has run
			}
			ids = append(ids, id)
			lookup := store.Lookup{Event: store.Event{ID: id}}
			if d.stored == nil {
				lookup.Lane = new(h.queue.Lane(next.Key, id))
			}
			parts[i].upcoming = append(parts[i].upcoming, lookup)
		}
	}
}

// keepPreview keeps the answers up to the first message that is not simply new.
func (h *handler) keepPreview(p part) {
	c := p.chain
	delete(h.previews, c.order)
	n := slices.IndexFunc(p.upcoming, func(l store.Lookup) bool { return l.Earlier != nil || l.Held })
	if n < 0 {
		n = len(p.upcoming)
	}
	if n == 0 || c.checked == 0 {
		return
	}
	if len(h.previews) >= maxPreviews {
		clear(h.previews)
	}
	h.previews[c.order] = &preview{at: c.checkedAt, upcoming: p.upcoming[:n]}
}

// usePreview marks a new chain as looked up, if its delivery is the one that a preview expects.
func (h *handler) usePreview(c *chain) {
	p := h.previews[c.order]
	if p == nil {
		return
	}
	d, expected := c.deliveries[0], p.upcoming[0]
	_, isCopy := h.lookups.reserved[d.lookup.ID]
	sameLane := expected.Lane == nil || *expected.Lane == d.lane
	matches := d.lookup.ID == expected.ID && sameLane && !isCopy
	p.upcoming = p.upcoming[1:]
	if !matches || len(p.upcoming) == 0 {
		delete(h.previews, c.order)
	}
	if matches {
		d.lookup.Reuse(expected.Found)
		d.progress.KnownNew = d.progress.KnownNew || !d.lookup.TooOld
		c.checked, c.checkedAt = h.reserveIDs(c), p.at
	}
}
