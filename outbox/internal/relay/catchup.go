package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

// The events of a partition that is down are parked, so that neither the cursor nor memory has
// to hold them. Each such partition gets a goroutine, which tries its first event until that goes
// through, and then sends the rest a page at a time. Order rests on the parked table alone: the
// sender parks behind any key that has a row there.

const (
	// catchUpPages bounds the pages that all partitions together hold in memory.
	catchUpPages = 4
	// lastPageTimeout bounds how long a partition's last page keeps the sender waiting. With less than
	// the publisher allows any page, a busy partition on a slow broker would repeat events and never catch up.
	lastPageTimeout = 3 * time.Second
)

// waitingPartitions are those that have parked events, and a goroutine to send them.
type waitingPartitions struct {
	// start runs a goroutine until the term stops reading.
	start func(func(context.Context))
	pages chan struct{}

	mu sync.RWMutex
	// grown is set for a partition that has gained events since its last page was read.
	grown map[wire.Partition]bool
}

// Waiting implements [wire.Leader].
func (t *term) Waiting(p wire.Partition) bool {
	t.waiting.mu.RLock()
	defer t.waiting.mu.RUnlock()
	_, waiting := t.waiting.grown[p]
	return waiting
}

// waitFor follows the commit of events that wait for p.
func (t *term) waitFor(p wire.Partition, cause error) {
	t.waiting.mu.Lock()
	defer t.waiting.mu.Unlock()
	if _, started := t.waiting.grown[p]; !started {
		t.log.Warn("relay is parking the events of a partition until it takes them", "topic", p.Topic, "partition", p.Index, "error", cause)
		t.waiting.start(func(ctx context.Context) { t.catchUp(ctx, p) })
	}
	t.waiting.grown[p] = true
}

// catchUp returns when no event waits for p, or ctx ends.
func (t *term) catchUp(ctx context.Context, p wire.Partition) {
	ctx = wire.WithCatchUp(ctx, p)
	for failures := 1; ctx.Err() == nil; failures++ {
		_, err := t.sendWaiting(ctx, ctx, p, 1)
		for err == nil {
			var caughtUp bool
			caughtUp, err = t.sendWaitingPage(ctx, p)
			if caughtUp {
				t.log.Info("relay has caught up with a partition", "topic", p.Topic, "partition", p.Index)
				return
			}
		}
		if worthLogging(failures) && ctx.Err() == nil {
			t.log.Warn("relay is still waiting for a partition", "topic", p.Topic, "partition", p.Index, "error", err)
		}
		pause.For(ctx, brokerBackoff.After(failures))
	}
}

// sendWaitingPage sends a page, and also the last one if that is all that is left.
func (t *term) sendWaitingPage(ctx context.Context, p wire.Partition) (caughtUp bool, err error) {
	select {
	case t.waiting.pages <- struct{}{}:
		defer func() { <-t.waiting.pages }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	started := time.Now()
	more, err := t.sendWaiting(ctx, ctx, p, eventlog.PageRows)
	// A last page that is as slow would pause the sender only to time out.
	tooSlow := time.Since(started) > lastPageTimeout
	if more || err != nil || tooSlow {
		return false, err
	}

	// The sender pauses, or it could park new events as fast as these are sent, for ever.
	t.wave.Lock()
	defer t.wave.Unlock()
	t.waiting.mu.Lock()
	t.waiting.grown[p] = false
	t.waiting.mu.Unlock()
	publishing, cancel := context.WithTimeout(ctx, lastPageTimeout)
	defer cancel()
	more, err = t.sendWaiting(ctx, publishing, p, eventlog.PageRows)

	t.waiting.mu.Lock()
	defer t.waiting.mu.Unlock()
	if more || err != nil || t.waiting.grown[p] {
		return false, err
	}
	delete(t.waiting.grown, p)
	return true, nil
}

var readWaiting = eventlog.WithinBytes(`SELECT * FROM {schema}.outbox_parked
	WHERE topic = $3 AND waits_for = $4 ORDER BY topic, waits_for, seq LIMIT $2`)

// sendWaiting sends p's first events. It fails if any of them must go on waiting for p.
func (t *term) sendWaiting(ctx, publishing context.Context, p wire.Partition, rows int) (more bool, err error) {
	events, err := t.readParked(ctx, readWaiting, rows, p.Topic, p.Index)
	if err != nil || len(events.Seqs) == 0 {
		return false, err
	}
	outcome := groupByKey(events.Page, t.publish(publishing, events.Records))
	if err := t.settleParked(ctx, events.Page, outcome, p.Index); err != nil {
		return false, err
	}
	for _, f := range outcome.failures {
		blamed := waitsFor(f.err)
		if blamed == p.Index || blamed == noPartition && !errors.Is(f.err, wire.ErrRefused) {
			return false, f.err
		}
	}
	return len(events.Seqs) == rows || events.Stored >= eventlog.PageBytes, nil
}
