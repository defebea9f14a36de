package pg

import "time"

// Queued returns how many handlers wait for a slot.
func (h *Handlers) Queued() int {
	h.slots.mu.Lock()
	defer h.slots.mu.Unlock()
	return h.slots.waiting.Len()
}

// HoldFor changes how long connections are passed on, if they are at all.
func (h *Handlers) HoldFor(d time.Duration) {
	if h.hold > 0 {
		h.hold = d
	}
}
