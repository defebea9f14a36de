package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// handler schedules the deliveries of one of the router's handlers. Its methods expect
// the lock to be held, unless they take it.
type handler struct {
	engine *Engine
	// name is the one in the router, and queue has it as it is stored.
	name  string
	queue store.Queue
	log   *slog.Logger
	share *pg.Share
	// idleWorkers reaches the goroutines that have finished a run.
	idleWorkers chan *run

	mu sync.Mutex
	// unsettled counts its deliveries. ctx is for the statements made on their behalf, and
	// ends when the last has been settled, so that none of those outlasts a shutdown.
	unsettled int
	ctx       context.Context
	cancel    context.CancelFunc
	// chains has the chains that further messages can join.
	chains map[order]*chain

	lookups  lookupQueue
	previews map[order]*preview
	starts   startQueue
	stores   storeQueue
	breaker  breaker
	crashes  crashTracker
	limits   limits
	tally    tally
	// reached has the ids that were handed back after reaching the handler. See errSwallowed.
	reached map[string]bool
	// usesTx: some attempt has reached the function that has the transaction.
	usesTx bool
	// loggedWait is when it last said that it waits for the database.
	loggedWait time.Time
}

func newHandler(e *Engine, key handlerKey) *handler {
	return &handler{
		engine:      e,
		name:        key.name,
		queue:       key.queue(e.Consumer),
		log:         e.Consumer.Log.With("handler", key.name),
		share:       pg.NewShare(e.Consumer.DB, e.Consumer.Schema, e.TxOptions),
		idleWorkers: make(chan *run),
		chains:      map[order]*chain{},
		lookups:     lookupQueue{reserved: map[string][]*chain{}},
		previews:    map[order]*preview{},
		reached:     map[string]bool{},
	}
}

// chain is the deliveries of one key, in order. It is what the queues hold: at any moment
// a chain is in one queue, or being worked on, or waiting for a timer. Only its first
// deliveries are ever worked on, so nothing can overtake them.
//
// A chain that has been emptied may still be in a queue, which skips it.
type chain struct {
	order      order
	deliveries []*Delivery
	// checked counts the first deliveries, whose look-up at checkedAt still holds.
	checked   int
	checkedAt time.Time
	// run has the first inRun deliveries.
	run   *run
	inRun int
}

// order identifies a key. It is zero for a subscriber that has one message of a key out at a time.
type order struct {
	stored bool
	id     uint64
}

func (c *chain) empty() bool { return len(c.deliveries) == 0 }

// submit queues a delivery behind those of its key.
func (h *handler) submit(d *Delivery) {
	var key order
	if d.flow != nil {
		d.flow.Widen(d.work.inFlight(h.share.Connections()))
		if d.sub != nil {
			key = order{d.stored != nil, d.flow.Order()}
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if key != (order{}) && d.flow.Stale() {
		d.settle(handedBack(context.Canceled))
		return
	}
	if h.unsettled == 0 {
		h.ctx, h.cancel = context.WithCancel(context.Background())
	}
	h.unsettled++
	if h.reached[d.lookup.ID] {
		d.progress.Reached = true
		delete(h.reached, d.lookup.ID)
	}

	c := h.chains[key]
	isFirst := c == nil
	if isFirst {
		c = &chain{order: key}
		if key != (order{}) {
			h.chains[key] = c
		}
	}
	d.chain, c.deliveries = c, append(c.deliveries, d)
	if !isFirst {
		c.askForMore()
		return
	}
	h.usePreview(c)
	h.advance(c)
	if c.checked > 0 {
		h.dispatch()
	} else {
		h.startLookUp()
	}
}

// askForMore lets the subscriber send the key's next message, if that could share a transaction.
// A handler that takes messages alone gets a key's one at a time, and so does its middleware.
func (c *chain) askForMore() {
	n := len(c.deliveries)
	last := c.deliveries[n-1]
	if c.order != (order{}) && last.work.size > 1 && n < 2*last.work.size {
		last.flow.Next()
	}
}

// advance acks the repeats at the front of a chain, and queues it for its next step.
func (h *handler) advance(c *chain) {
	for c.checked > 0 && c.deliveries[0].isRepeat() {
		h.engine.meters.count(h.engine.meters.duplicates, h, 1)
		h.settleFirst(c, decision{action: ack})
	}
	if c.empty() {
		return
	}
	c.askForMore()
	if c.checked > 0 {
		h.starts.add(c)
	} else {
		h.lookups.waiting = append(h.lookups.waiting, c)
	}
}

// conclude decides what follows from a result for the first n deliveries of a chain, and does it.
func (h *handler) conclude(c *chain, n int, r result) {
	if c.empty() {
		return
	}
	for _, d := range c.deliveries[:n] {
		d.decision, d.history = decide(d.policy(), d.history, r)
	}
	first := c.deliveries[0]
	next := first.decision
	if next.action == ack {
		for range n {
			h.settleFirst(c, next)
		}
		h.advance(c)
		return
	}
	if next.action == returnError {
		h.engine.meters.count(h.engine.meters.failures, h, 1)
		h.settleFirst(c, next)
		return
	}
	if i := slices.IndexFunc(c.deliveries[:n], func(d *Delivery) bool { return d.leaving }); i >= 0 {
		h.handBackFrom(c, i, cmp.Or(c.deliveries[i].lifetime.Err(), context.Canceled))
	}
	switch {
	case c.empty():
	case next.action == handBack:
		h.handBackFrom(c, 0, next.Err)
	case next.action == tryAgain:
		h.tryAgain(c, next.Wait)
	case first.stored != nil:
		// The feed writes the decision to the message's row.
		h.engine.meters.count(h.engine.meters.failures, h, 1)
		h.settleFirst(c, next)
		h.handBackFrom(c, 0, context.Canceled)
	default:
		h.stores.waiting = append(h.stores.waiting, c)
	}
}

// tryAgain has a chain looked up afresh.
func (h *handler) tryAgain(c *chain, wait time.Duration) {
	h.uncheck(c, 0)
	if wait == 0 {
		h.advance(c)
		return
	}
	time.AfterFunc(wait, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.advance(c)
		h.dispatch()
	})
}

// withdraw hands back a delivery and those behind it. If it is running, withdraw returns
// its run instead, and it is handed back unless that commits.
func (h *handler) withdraw(d *Delivery) *run {
	h.mu.Lock()
	defer h.mu.Unlock()
	if closed(d.done) {
		return nil
	}
	c := d.chain
	i := slices.Index(c.deliveries, d)
	if i < c.inRun {
		d.leaving = true
		return c.run
	}
	h.handBackFrom(c, i, cmp.Or(d.lifetime.Err(), context.Canceled))
	h.dispatch()
	return nil
}

// handBackFrom hands back a chain's deliveries from the given one on. Only that one gets the error.
func (h *handler) handBackFrom(c *chain, from int, err error) {
	for _, d := range c.deliveries[from:] {
		h.settle(d, handedBack(err))
		err = context.Canceled
	}
	c.deliveries, c.checked = slices.Delete(c.deliveries, from, len(c.deliveries)), min(c.checked, from)
	h.forgetIfEmpty(c)
}

func (h *handler) settleFirst(c *chain, final decision) {
	h.settle(c.deliveries[0], final)
	c.deliveries[0] = nil
	c.deliveries, c.checked = c.deliveries[1:], max(c.checked-1, 0)
	h.forgetIfEmpty(c)
}

func (h *handler) forgetIfEmpty(c *chain) {
	if c.empty() && h.chains[c.order] == c {
		delete(h.chains, c.order)
	}
}

// maxReached bounds the ids of messages that never come back, as after a rebalance.
const maxReached = 100_000

func (h *handler) settle(d *Delivery, final decision) {
	if d.progress.Reached && (final.action == handBack || final.action == returnError) {
		if len(h.reached) >= maxReached {
			clear(h.reached)
		}
		h.reached[d.lookup.ID] = true
	}
	if final.action != ack {
		delete(h.previews, d.chain.order)
	}
	if final.action != handBack {
		h.tally.finished++
	}
	h.releaseID(d)
	d.settle(final)
	h.unsettled--
	if h.unsettled == 0 {
		h.cancel()
	}
}

// dispatch starts all the work that can start. It follows every change of state.
func (h *handler) dispatch() {
	for h.startNext() {
	}
	h.startLookUp()
	h.startStoring()
}
