package engine

import (
	"strings"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
)

// A message that kills the process leaves no error to record. So the first new messages of
// each partition are noted in the database while they run, and one whose note has outlived
// its process goes to the inbox, which runs it alone and counts each crash. Every restart
// brings such a message nearer the front, as those before it are handled or stored.
//
// Noting halves the speed, so a consumer with many partitions soon notes fewer of each.
const (
	crashTrackedPerPartition = 64
	crashTrackedInAll        = 256
	crashTrackedAtLeast      = 2
	maxTrackedPartitions     = 10_000
)

// crashTracker counts the messages that have been noted, by partition.
type crashTracker struct{ noted map[string]int }

// pick returns the ids that are to be noted while the group runs.
func (t *crashTracker) pick(e *Engine, group []*Delivery) (ids []string) {
	for _, d := range group {
		if d.sub == nil || d.stored != nil {
			continue
		}
		if !d.noted {
			d.noted = t.wants(e, d.msg.Metadata[wire.MetaPosition])
		}
		if d.noted {
			ids = append(ids, d.lookup.ID)
		}
	}
	return ids
}

func (t *crashTracker) wants(e *Engine, position string) bool {
	partition := position[:strings.LastIndexByte(position, '/')+1]
	n := t.noted[partition]
	switch {
	case n >= crashTrackedPerPartition:
		return false
	case n >= crashTrackedAtLeast && e.noted.Load() >= crashTrackedInAll:
		return false
	case n == 0 && len(t.noted) >= maxTrackedPartitions:
		return false
	}
	if t.noted == nil {
		t.noted = map[string]int{}
	}
	e.noted.Add(1)
	t.noted[strings.Clone(partition)] = n + 1
	return true
}

// findSuspects notes the ids, and reports whether another process died while it ran any of them.
func (r *run) findSuspects(ids []string) (found bool) {
	if len(ids) == 0 {
		return false
	}
	h := r.handler
	suspects, err := h.queue.Note(r.ctx, ids)
	if err != nil {
		return false // the claim that follows meets the same trouble
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, d := range r.group {
		d.suspect = suspects[d.lookup.ID]
		found = found || d.suspect
	}
	return found
}

// clearNotes says that the process has survived the ids.
func (r *run) clearNotes(ids []string) {
	if len(ids) == 0 {
		return
	}
	ctx, cancel := pause.Grace(r.ctx, shutdownGrace)
	defer cancel()
	_ = r.handler.queue.Clear(ctx, ids) // a note that stays only sends a redelivery by way of the inbox
}
