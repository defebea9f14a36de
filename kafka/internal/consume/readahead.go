package consume

import (
	"context"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

// maxPollDelay is how long full partitions may keep one that has nothing to start
// from being polled.
const maxPollDelay = 100 * time.Millisecond

// awaitRoom returns when the next poll may be made: each partition has room, or is
// paused.
//
// Waiting comes first, because a pause is costly. franz-go throws away what it has
// already fetched for the partition, and after a resume it does not ask again
// until its fetch for the other partitions returns.
func (d *dispatcher) awaitRoom(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.schedule.overfull() && ctx.Err() == nil {
		d.wantRoom = true
		d.mu.Unlock()
		roomMade := pause.Until(ctx, maxPollDelay, d.room)
		d.mu.Lock()
		if !roomMade && d.schedule.anyWaitsForRecords() {
			d.pauseFull()
		}
	}
	d.wantRoom = false
}

// pauseFull stops fetching the partitions that have read far enough. mu must be held.
func (d *dispatcher) pauseFull() {
	for _, p := range d.schedule.partitions {
		if !p.paused && d.schedule.full(p) {
			p.paused = true
			d.setPaused(p.id, true)
		}
	}
}

// offerRoom lets fetching go on, if p or the whole buffer now has room. mu must be held.
func (d *dispatcher) offerRoom(p *partition) {
	if p.paused && !d.schedule.full(p) {
		p.paused = false
		d.setPaused(p.id, false)
	}
	if d.wantRoom && !d.schedule.overfull() {
		d.wantRoom = false
		d.room.Raise()
	}
}
