package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

const (
	// The inbox is counted again after a twentieth of its bound has been stored, so each
	// instance can pass the bound by that much.
	countsPerBound = 20
	// While the inbox is full it is counted again after fullWait, and then some more if counting is slow.
	fullWait = 200 * time.Millisecond
	// maxStoreUnits keeps one statement to about 10 MB.
	maxStoreUnits = 1000
)

// storeQueue gathers the chains whose first message the inbox is to take, so that one
// transaction stores them all.
type storeQueue struct {
	waiting []*chain
	busy    bool
	// room is how many units may be stored before the inbox is counted again.
	room int
	full bool
}

func (h *handler) startStoring() {
	q := &h.stores
	if q.busy || len(q.waiting) == 0 {
		return
	}
	if h.unsettled == 0 {
		q.waiting = nil
		return
	}
	q.busy = true
	if q.room <= 0 {
		go h.countInbox(h.ctx)
		return
	}
	parts, entries := h.takeEntries()
	ctx := h.ctx
	go func() {
		var err error
		if len(entries) > 0 {
			err = h.queue.Add(ctx, entries)
		}
		h.finishStoring(parts, err)
	}()
}

// takeEntries takes from each waiting chain its first message, and those behind it that
// cannot run either.
func (h *handler) takeEntries() (parts []part, entries []store.Entry) {
	q := &h.stores
	budget := min(q.room, maxStoreUnits)
	for len(q.waiting) > 0 && budget > 0 {
		p := part{chain: q.waiting[0]}
		q.waiting = q.waiting[1:]
		for i, d := range p.chain.deliveries[:p.chain.checked] {
			if i > 0 {
				obstacle, blocked := d.obstacle()
				if !blocked || d.isRepeat() || budget <= 0 {
					break
				}
				d.decision, d.history = decide(d.policy(), d.history, obstacle)
			}
			budget -= d.content.Units()
			q.room -= d.content.Units()
			p.deliveries = append(p.deliveries, d)
			entries = append(entries, store.Entry{
				Content: d.content, Event: d.lookup.Event, Progress: d.progress, Key: d.key, Failure: d.decision.Failure, Suspect: d.suspect,
			})
		}
		if len(p.deliveries) > 0 {
			parts = append(parts, p)
		}
	}
	return parts, entries
}

func (h *handler) finishStoring(parts []part, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.dispatch()
	h.stores.busy = false
	if err != nil {
		h.databaseFailed(parts, fmt.Errorf("middleware: store the message in the inbox: %w", err))
		return
	}
	meters := h.engine.meters
	for _, p := range parts {
		for _, d := range p.deliveries[:p.remaining()] {
			meters.count(meters.stored, h, 1)
			if d.decision.Err != nil {
				meters.count(meters.failures, h, 1)
				d.report(h.queue)
			}
			h.settleFirst(p.chain, d.decision)
		}
		// What is behind them was looked up before the inbox held their key.
		h.tryAgain(p.chain, 0)
	}
	h.engine.inbox.changed.Raise()
}

// report logs the failure that has been recorded. The probes of an outage are not logged.
func (d *Delivery) report(q store.Queue) {
	if !d.decision.probe {
		q.Report(d.lookup.ID, d.decision.Failure)
	}
}

// countInbox finds how much room the inbox has. If there is none, the messages that are to
// be stored wait, and so in time does their partition.
func (h *handler) countInbox(ctx context.Context) {
	bound := h.engine.Policy.MaxStored
	started := time.Now()
	units, err := h.queue.Units(ctx, bound)
	if err != nil {
		units = bound - 1 // storing one message meets the same trouble, and reports it
	}
	full := units >= bound
	if full {
		pause.For(ctx, fullWait+10*time.Since(started))
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	q := &h.stores
	if full && !q.full {
		h.log.Error("inbox is full, so the partition waits; retry or discard the handler's dead letters, or raise MaxStored", "max_stored", bound)
	}
	q.busy, q.full = false, full
	q.room = min(bound-units, bound/countsPerBound+1)
	h.dispatch()
}
