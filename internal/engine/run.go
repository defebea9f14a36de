package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// longRun is when a run is logged as slow, if that comes before half of its time limit.
const longRun = 30 * time.Second

var (
	errInterrupted = fmt.Errorf("middleware: the message's subscriber has stopped or lost its partition: %w", context.Canceled)
	errTimeLimit   = errors.New("middleware: the handler was still running at its TimeLimit")
)

// run is one transaction's try at a group of deliveries.
//
// Its goroutine can be left behind at the time limit, while the deliveries go on to another
// run. So once the handler has started, that goroutine reads only the run's own copies.
type run struct {
	handler *handler
	work    *Work
	chains  []*chain
	group   []*Delivery
	started time.Time
	// tracked has the ids that are noted while it runs, in case it kills the process.
	tracked []string
	// connectFirst and timeout are those of the first delivery. deadline is the earliest
	// that a caller has set, or zero.
	connectFirst bool
	timeout      time.Duration
	deadline     time.Time

	ctx        context.Context
	tx         *pg.HandlerTx
	attempts   []Attempt
	committing atomic.Bool

	// These are guarded by the handler's lock.
	expected, asked, finished bool
	// waitingSince is zero unless the run is waiting for a connection.
	waitingSince time.Time
	waited       time.Duration
	// limit ends the run at its time limit. Only a slow run has one.
	limit *time.Timer
}

// start begins a run of the chains' first deliveries.
func (h *handler) start(chains []*chain, now time.Time) {
	first := chains[0].deliveries[0]
	r := &run{handler: h, work: first.work, chains: chains, started: now, connectFirst: first.history.connectFirst, timeout: first.timeout}
	for _, c := range chains {
		c.run = r
		for _, d := range c.deliveries[:c.inRun] {
			if !d.isRepeat() {
				r.group = append(r.group, d)
			}
		}
	}
	// A transaction that is shared belongs to no one message, and so has no tenant or trace.
	values := context.Background()
	if r.work.size == 1 {
		values = context.WithoutCancel(first.ctx)
	} else {
		h.starts.groups++
		h.starts.lastGroup = now
	}
	events := make([]*store.Event, len(r.group))
	for i, d := range r.group {
		events[i] = &d.lookup.Event
		deadline, set := d.ctx.Deadline()
		if set && d.timeout == 0 && (r.deadline.IsZero() || deadline.Before(r.deadline)) {
			r.deadline = deadline
		}
	}
	r.ctx, r.tx = h.share.Begin(values, pg.Setup{
		Opening: func(mark int64) *pg.Statement { return h.queue.Claim(events, mark) },
		Patient: r.connectFirst,
		MayPass: first.history.losses == 0 && !first.lookup.Standby,
		OnWait:  r.onWait,
	})
	if !r.connectFirst {
		h.starts.expect(r, true)
		h.starts.starting = append(h.starts.starting, r)
	}
	h.started(r)
	r.tracked = h.crashes.pick(h.engine, r.group)
	select {
	case h.idleWorkers <- r:
	default:
		go h.work(h.ctx, r)
	}
}

// work executes a run, and then others until ctx ends. A new goroutine for each would spend
// much of its time on growing a stack deep enough for the driver.
func (h *handler) work(ctx context.Context, r *run) {
	for {
		r.execute()
		select {
		case r = <-h.idleWorkers:
		case <-ctx.Done():
			return
		}
	}
}

// onWait tells the start queue when the run begins and ends its wait for a connection.
func (r *run) onWait(waiting bool) {
	h := r.handler
	h.mu.Lock()
	defer h.mu.Unlock()
	r.asked = true
	// A run that connects first may wait for long, and must not keep others from starting.
	h.starts.expect(r, waiting && !r.connectFirst && !r.finished)
	if waiting {
		r.waitingSince = time.Now()
		return
	}
	r.waited, r.waitingSince = time.Since(r.waitingSince), time.Time{}
	h.dispatch()
}

// ending is what is known when a run ends.
type ending struct {
	err error
	// cause is why Millrace ended the run, or nil. openErr is why its transaction did not open.
	cause, openErr error
	// lost: the connection is gone. late: the handler's time had run out.
	lost, late bool
}

// execute calls the handler and commits.
func (r *run) execute() {
	// This stands if the handler ends the goroutine, as t.FailNow does.
	end := ending{err: errPanicked}
	defer func() {
		if end.cause == nil {
			end.cause = context.Cause(r.ctx)
		}
		end.openErr = r.tx.OpenError()
		end.lost = r.tx.Close()
		r.clearNotes(r.tracked)
		r.finish(end)
	}()
	if r.findSuspects(r.tracked) {
		end.cause = errInterrupted
		return
	}
	if r.connectFirst {
		if _, end.err = r.tx.Open(r.ctx); end.err != nil {
			return
		}
	}
	end.late, end.err = r.callAndCommit()
}

func (r *run) callAndCommit() (late bool, err error) {
	ctx, deadline := r.ctx, r.deadline
	if r.timeout > 0 {
		deadline = time.Now().Add(r.timeout)
	}
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	ctx, span := r.handler.engine.meters.start(ctx, r)
	defer func() { span.end(err) }()
	r.attempts = make([]Attempt, len(r.group))
	for i, d := range r.group {
		r.attempts[i].init(ctx, r, d)
	}
	warnAfter := min(longRun, r.handler.engine.TimeLimit/2)
	slow := time.AfterFunc(warnAfter, func() { r.warn(warnAfter) })
	defer slow.Stop()

	err = r.work.call(ctx, r.attempts)
	late = errors.Is(ctx.Err(), context.DeadlineExceeded)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return late, err
	}
	// COMMIT is not held to the handler's deadline, since cutting it off would hide its outcome.
	r.committing.Store(true)
	return false, r.tx.Commit()
}

// warn logs a run that is slow, and has it ended at the time limit.
func (r *run) warn(after time.Duration) {
	h, limit := r.handler, r.handler.engine.TimeLimit
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.finished {
		return
	}
	h.log.Warn("handler is taking long", "event_id", r.group[0].lookup.ID, "messages", len(r.group), "for", after, "limit", limit)
	r.limit = time.AfterFunc(limit-after, func() {
		err := fmt.Errorf("%w of %v", errTimeLimit, limit)
		r.finish(ending{err: err, lost: true, late: true})
		r.tx.Revoke(err)
	})
}

// finish concludes the run's chains, unless that has been done.
func (r *run) finish(end ending) {
	h := r.handler
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.finished {
		return
	}
	r.finished = true
	if r.limit != nil {
		r.limit.Stop()
	}
	r.asked = true
	h.starts.expect(r, false)
	res := r.classify(end)
	res.groupSize = len(r.group)
	h.ended(r, res)
	if r.work.size > 1 {
		h.starts.groups--
		if res.outcome == conflicted {
			h.starts.serialUntil = time.Now().Add(serialFor)
		}
	}
	allIgnored := true
	for i := range r.attempts {
		reached := r.attempts[i].reached.Load()
		r.group[i].progress.Reached = r.group[i].progress.Reached || reached
		h.usesTx = h.usesTx || reached
		// A cqrs processor passes a message over by never calling the function that has the transaction.
		ignored := r.attempts[i].ignored.Load() || h.usesTx && !reached
		allIgnored = allIgnored && ignored
	}
	if res.outcome == tookEffect && allIgnored {
		h.breaker.ignored()
	} else {
		res.outage = h.tellBreaker(r.group[0], res)
	}

	inChains := 0
	for _, c := range r.chains {
		n := c.inRun
		c.run, c.inRun = nil, 0
		inChains += n
		h.conclude(c, n, res)
	}
	switch res.outcome {
	case tookEffect:
		h.engine.meters.count(h.engine.meters.duplicates, h, inChains-len(r.group))
	case databaseDown:
		h.logDatabaseWait(r.group[0], res.err)
	case gaveWay:
		h.log.Warn("message will be tried again", "event_id", r.group[0].lookup.ID, "messages", len(r.group), "error", res.err)
	}
	h.dispatch()
}
