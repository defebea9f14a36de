package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

// maxLaneTime is when a lane is returned, so that its progress is saved and others get a turn.
const maxLaneTime = 2 * time.Second

// laneRun is a lane that a feed holds, while its messages are delivered.
type laneRun struct {
	*store.Held
	feed    *feed
	order   uint64
	bytes   int
	takenAt time.Time
	// excused: it is a suspect whose next crash will not count. Only the feed uses it.
	excused bool
	// stopped is set once one of its messages has not succeeded.
	stopped atomic.Bool
}

func newLaneRun(f *feed, held *store.Held) *laneRun {
	r := &laneRun{Held: held, feed: f, order: flow.NewOrder(), takenAt: time.Now()}
	for _, m := range held.Messages {
		r.bytes += len(m.Payload)
	}
	return r
}

// storedMessage is the inbox's side of a delivery. It is a flow.Delivery.
type storedMessage struct {
	*store.Stored
	run *laneRun
	// following are the lane's messages after it.
	following []store.Stored
	storedAt  time.Time
	// next is raised when the lane's next message may be sent.
	next   pause.Signal
	cancel context.CancelFunc
}

func (m *storedMessage) Next()         { m.next.Raise() }
func (m *storedMessage) Order() uint64 { return m.run.order }
func (m *storedMessage) Stale() bool   { return m.run.stopped.Load() }
func (m *storedMessage) Widen(n int)   { m.run.feed.sub.widened.Store(int64(n)) }

func (*storedMessage) Drains() bool { return false }

func (m *storedMessage) Upcoming(n int) (upcoming []flow.Upcoming) {
	for i := range min(n, len(m.following)) {
		upcoming = append(upcoming, flow.Upcoming{UUID: m.following[i].UUID})
	}
	return upcoming
}

// deliver sends the lane's messages in order until one does not succeed, and notes what came of them.
func (r *laneRun) deliver(ctx context.Context) {
	if r.Crashes >= store.FatalCrashes {
		d := r.newDelivery(ctx, 0)
		defer d.stored.cancel()
		d.settleUnhandled(result{outcome: refused, err: fmt.Errorf("the process died %d times in a row while handling this message", r.Crashes)})
		r.note(d)
		return
	}
	var sent []*Delivery
	for i := range r.Messages {
		overTime := i > 0 && time.Since(r.takenAt) > maxLaneTime
		if !r.Messages[i].Due || r.stopped.Load() || overTime || ctx.Err() != nil {
			break
		}
		d := r.newDelivery(ctx, i)
		select {
		case r.feed.out <- d.original:
			sent = append(sent, d)
			r.await(ctx, d, d.stored.next)
		case <-ctx.Done():
			d.stored.cancel()
		}
	}
	succeeding := true
	for _, d := range sent {
		r.await(ctx, d, nil)
		succeeding = succeeding && r.note(d)
	}
}

// note records what came of the lane's next message, and reports whether it succeeded.
func (r *laneRun) note(d *Delivery) bool {
	switch {
	case !closed(d.done) || d.decision.action == handBack:
		return false
	case d.decision.action == keep:
		r.Failure = &d.decision.Failure
		d.stored.Reached, d.stored.ID = d.progress.Reached, d.storedID()
		d.report(store.Queue{Consumer: r.feed.sub.inbox.consumer, Handler: r.Handler, Topic: r.feed.sub.topic})
		return false
	}
	r.Done++
	return true
}

// storedID returns the id that a stored message is to be kept under.
func (d *Delivery) storedID() string {
	if d.ownID {
		return d.lookup.ID
	}
	return d.stored.ID
}

func (r *laneRun) newDelivery(ctx context.Context, i int) *Delivery {
	m := &r.Messages[i]
	ctx, cancel := context.WithCancel(ctx)
	d := &Delivery{
		Context: ctx, sub: r.feed.sub, content: m.Content, done: make(chan struct{}),
		stored:   &storedMessage{Stored: m, run: r, following: r.Messages[i+1:], storedAt: r.takenAt.Add(-m.Age), next: pause.NewSignal(), cancel: cancel},
		lookup:   store.Lookup{Event: store.Event{ID: m.ID}},
		progress: m.Progress,
		history:  history{attempts: m.Attempts},
	}
	d.original = message.NewMessageWithContext(d, m.UUID, m.Payload)
	maps.Copy(d.original.Metadata, m.Metadata)
	return d
}

var (
	errStoredNacked = errors.New("the message was nacked")
	errDropped      = errors.New("a middleware before Millrace's refused the stored message, dropped it or acked it early")
)

// await returns when next is raised, or else when the delivery is settled or the feed gives up on it.
func (r *laneRun) await(ctx context.Context, d *Delivery, next pause.Signal) {
	select {
	case <-next:
		return
	case <-d.original.Acked():
	case <-d.original.Nacked():
	case <-r.feed.gaveUp:
	}
	defer d.stored.cancel()
	if d.takenBy.Load() == nil {
		d.settleUnhandled(r.unhandledResult(ctx, closed(d.original.Acked())))
	}
	select {
	case <-d.done:
	case <-r.feed.gaveUp:
	}
}

// unhandledResult says what an Ack or a Nack means for a message that no wrapped handler has taken.
func (r *laneRun) unhandledResult(ctx context.Context, acked bool) result {
	_, handlerKnown := r.feed.sub.queue()
	switch {
	case r.feed.sub.storeFirst && acked:
		return result{outcome: tookEffect}
	case ctx.Err() != nil:
		return result{outcome: interrupted}
	case r.feed.sub.storeFirst:
		return result{outcome: failed, err: errStoredNacked}
	case handlerKnown:
		return result{outcome: failed, err: errDropped}
	}
	// It may be another handler's message, so this is not held against it.
	pause.For(ctx, time.Second)
	return result{outcome: interrupted}
}

// nobody is the handler of a delivery that its feed has settled.
var nobody = new(handler)

// settleUnhandled settles a stored message, unless a handler has taken it.
func (d *Delivery) settleUnhandled(r result) {
	if !d.takenBy.CompareAndSwap(nil, nobody) {
		return
	}
	final, _ := decide(d.policy(), d.history, r)
	if final.action == tryAgain {
		final = handedBack(context.Canceled)
	}
	d.settle(final)
}
