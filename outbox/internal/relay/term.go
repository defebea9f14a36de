package relay

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/telemetry"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

const (
	saveEvery = 100 * time.Millisecond
	// shutdownGrace bounds the last save and the release of the lease.
	shutdownGrace = 2 * time.Second
)

// term is one period as leader. It starts from the saved position and shares
// nothing with earlier terms, so it is simply ended on any error.
type term struct {
	*Relay
	lease    *lease
	settings settings
	// sent is the position up to which every event is acknowledged or parked.
	sent atomic.Pointer[cursor.Position]
	// parked wakes the loop that retries parked events.
	parked pause.Signal
	counts sendCounts
	// end ends the term, for a reason.
	end context.CancelCauseFunc
	// wave is held by the sender while it works on a page.
	wave       sync.Mutex
	waiting    waitingPartitions
	retrySlots retrySlots
	layouts    keyLayouts
}

// lead reads, sends and saves side by side until ctx ends or the term fails.
func (r *Relay) lead(ctx context.Context, lease *lease, acquiredAt time.Time, saved cursor.Position) error {
	settings, err := r.storeSettings(ctx)
	if err != nil {
		release, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
		defer cancel()
		return errors.Join(err, lease.release(release))
	}
	r.state.Store(Leading)
	r.log.Info("relay is leading", "retention", settings.retention.String(), "format", string(settings.format))
	t := &term{
		Relay: r, lease: lease, settings: settings, parked: pause.NewSignal(),
		waiting:    waitingPartitions{pages: make(chan struct{}, catchUpPages), grown: map[wire.Partition]bool{}},
		retrySlots: retrySlots{last: map[string]time.Time{}},
		layouts:    keyLayouts{byTopic: map[string]*keyLayout{}},
	}
	ctx = wire.WithLeader(wire.WithPartitioner(ctx, settings.partitioner), t)
	t.sent.Store(new(saved))

	// At shutdown, reading stops at once and sending is given time to finish.
	grace, stop := pause.Grace(ctx, r.cfg.DrainTimeout)
	defer stop()
	sending, end := context.WithCancelCause(grace)
	defer end(nil)
	t.end = end
	reading, stopReading := context.WithCancel(sending)
	defer stopReading()
	defer context.AfterFunc(ctx, stopReading)()

	steps := make(chan step)
	poller := &poller{term: t, cursor: cursor.Cursor{Position: saved}, limit: eventlog.PageRows}
	poller.surveyor = surveyor{asked: make(chan int64), done: make(chan survey, 1)}
	var wg sync.WaitGroup
	t.waiting.start = func(work func(context.Context)) { wg.Go(func() { work(reading) }) }
	wg.Go(func() { lease.keep(sending, acquiredAt, end) })
	wg.Go(func() {
		if err := poller.produce(reading, steps); reading.Err() == nil {
			end(err)
		}
		close(steps)
	})
	wg.Go(func() {
		if err := t.runSurveys(reading, poller.surveyor); reading.Err() == nil {
			end(err)
		}
	})
	wg.Go(func() {
		for pause.For(sending, saveEvery) {
			if err := t.save(sending, &saved); err != nil {
				end(err)
			}
		}
	})
	wg.Go(func() { t.repeat(reading, "release delayed events", 100*time.Millisecond, nil, t.releaseDue) })
	wg.Go(func() { t.cleanUp(reading) })
	sender := &sender{term: t}
	err = sender.loadParked(sending)
	if err == nil {
		wg.Go(func() { t.repeat(reading, "retry parked events", time.Second, t.parked, t.retryParked) })
		err = sender.run(sending, steps)
	}
	end(err)
	wg.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	err = t.handOver(last, saved)
	if ctx.Err() == nil {
		return context.Cause(sending)
	}
	if err != nil {
		r.log.Warn("relay stopped without handing over; the next one may repeat some events", "error", err)
	}
	return nil
}

// handOver saves what is left to save, and releases the lease.
func (t *term) handOver(ctx context.Context, saved cursor.Position) error {
	var err error
	sent := *t.sent.Load()
	unchanged := sent.Equal(saved)
	if unchanged {
		err = t.lease.release(ctx)
	} else {
		err = t.lease.saveAndRelease(ctx, sent)
	}
	if unchanged || err == nil {
		t.counts.saved.Store(t.counts.passed.Load())
	}
	t.meters.repeated(ctx, t.counts.unsaved())
	return err
}

func (t *term) save(ctx context.Context, saved *cursor.Position) error {
	passed, sent := t.counts.passed.Load(), *t.sent.Load()
	if !sent.Equal(*saved) {
		if err := t.lease.save(ctx, sent); err != nil {
			return err
		}
	}
	*saved = sent
	t.counts.saved.Store(passed)
	return nil
}

// repeat does a chore now, again at once while it reports more to do, and then
// from time to time. A failure is logged and does not hold up the events.
func (t *term) repeat(ctx context.Context, name string, every time.Duration, wake pause.Signal, chore func(context.Context) (more bool, err error)) {
	failed := telemetry.Chore(name)
	for ctx.Err() == nil {
		more, err := chore(ctx)
		switch {
		case err != nil && ctx.Err() == nil:
			failed()
			t.log.Warn("relay could not "+name, "error", err)
			pause.For(ctx, max(every, time.Second))
		case !more:
			pause.Until(ctx, every, wake)
		}
	}
}
