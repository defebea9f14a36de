package engine

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

const (
	// An instance reserves a handler's rate for rateStretch at a time, or for one message if that takes longer.
	rateStretch = 100 * time.Millisecond
	// What it has not used of a stretch lapses after grantLife, so that idle instances save up no burst.
	grantLife = time.Second
)

// limits is what an operator has asked of a handler. The handler's lock guards it.
type limits struct {
	// any is set if one of the others is, so that a handler without limits tests one field.
	any         bool
	paused      bool
	concurrency int
	rate        float64
	recordID    string

	// granted is how many messages the rate lets start before grantEnds.
	granted   int
	grantEnds time.Time
	// cancel ends the reservation that is under way. It is nil if there is none.
	cancel context.CancelFunc
}

// tally is what a handler has done, for its reports. The handler's lock guards it.
type tally struct {
	// running counts runs. handled and finished count messages that took effect, and that
	// were settled in any way but being handed back.
	running           int
	handled, finished int64
}

// follow takes the lock, and sets the handler's limits.
func (h *handler) follow(record *store.Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := &h.limits
	if l.rate != record.Rate && l.cancel != nil {
		l.cancel()
	}
	if l.rate != record.Rate {
		l.granted = 0
	}
	l.paused, l.concurrency, l.rate, l.recordID = record.PausedAt != nil, record.Concurrency, record.Rate, record.ID
	l.any = l.paused || l.concurrency > 0 || l.rate > 0
	h.dispatch()
}

// withinLimits reports whether a run may start. A paused handler hands back what is ready,
// since a subscriber cannot give up a partition while its messages are out.
func (h *handler) withinLimits() bool {
	l := &h.limits
	switch {
	case !l.any:
		return true
	case l.paused:
		for _, c := range h.starts.ready {
			h.handBackFrom(c, 0, context.Canceled)
		}
		h.starts.ready = nil
		return false
	case l.concurrency > 0 && h.tally.running >= l.concurrency:
		return false
	case l.rate == 0 || l.granted > 0 && time.Now().Before(l.grantEnds):
		return true
	}
	if l.cancel == nil && h.unsettled > 0 {
		var ctx context.Context
		ctx, l.cancel = context.WithCancel(h.ctx)
		go h.reserve(ctx, l.recordID, l.rate)
	}
	return false
}

// groupSize returns the most messages that the rate lets the next run have.
func (l *limits) groupSize(size int) int {
	if l.rate > 0 {
		return min(size, l.granted)
	}
	return size
}

// reserve waits for a stretch of the rate that all instances share.
func (h *handler) reserve(ctx context.Context, recordID string, rate float64) {
	messages := max(int(rate*rateStretch.Seconds()), 1)
	wait, err := h.queue.Reserve(ctx, recordID, messages, rate)
	if err != nil {
		messages, wait = 0, time.Second // the handler's own statements meet the same trouble, and report it
	}
	pause.For(ctx, wait)

	h.mu.Lock()
	defer h.mu.Unlock()
	l := &h.limits
	if ctx.Err() == nil {
		l.granted, l.grantEnds = messages, time.Now().Add(grantLife)
	}
	l.cancel()
	l.cancel = nil
	h.dispatch()
}

// started counts a run that begins.
func (h *handler) started(r *run) {
	h.tally.running++
	h.limits.granted -= len(r.group)
}

// ended counts a run that has ended.
func (h *handler) ended(r *run, res result) {
	h.tally.running--
	if res.outcome == tookEffect {
		h.tally.handled += int64(len(r.group))
	}
}
