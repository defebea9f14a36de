package queue

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

const (
	busyPoll = 5 * time.Millisecond
	idlePoll = 200 * time.Millisecond
)

// Feed delivers a queue's messages as they fall due: many lanes at once, one
// message of a lane at a time. Feeds in several processes share the lanes.
type Feed struct {
	*Lookout
	topic      string
	policy     Policy
	storeFirst bool
	handler    atomic.Pointer[string]
	holder     string
	wake       pause.Signal

	out    chan<- *message.Message
	gaveUp <-chan struct{}
}

// NewFeed returns the feed for a subscription, which does not know its handler's
// name until [Feed.Bind]. Until then it offers one message at a time of any of the
// consumer's handlers on the topic, and the middleware answers with its name.
func NewFeed(lookout *Lookout, topic string, policy Policy) *Feed {
	return &Feed{Lookout: lookout, topic: pg.Name(topic), policy: policy, holder: rand.Text(), wake: pause.NewSignal()}
}

// NewStoreFirstFeed returns the feed of the [StoreFirst] queue.
func NewStoreFirstFeed(lookout *Lookout, topic string, policy Policy) *Feed {
	f := NewFeed(lookout, topic, policy)
	f.storeFirst = true
	f.Bind(StoreFirst(f.ledger, topic).Handler)
	return f
}

// Bind names the feed's handler, if it has none, and returns the feed's queue.
func (f *Feed) Bind(handler string) Queue {
	if f.handler.Load() == nil && f.handler.CompareAndSwap(nil, new(handler)) {
		f.Wake()
	}
	return Queue{f.ledger, *f.handler.Load(), f.topic}
}

// Wake says that a message has been stored.
func (f *Feed) Wake() { f.wake.Raise() }

// Check fails if the feed's tables are missing or may not be used.
func (f *Feed) Check(ctx context.Context) error {
	b := f.ledger.Schema.Begin()
	forgetOldNotes(b)
	if err := b.Commit(ctx, f.ledger.DB); pg.Misconfigured(err) {
		return err
	}
	return nil
}

var outageBackoff = pause.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}

// Run sends messages to out until ctx ends, and then hands back its lanes.
func (f *Feed) Run(ctx context.Context, out chan<- *message.Message) {
	grace, stop := pause.Grace(ctx, lastWord)
	defer stop()
	f.out, f.gaveUp = out, grace.Done()

	h := holdings{Feed: f, running: map[*run]bool{}}
	finished := make(chan *run, f.policy.Workers)
	collect := func(r *run) {
		delete(h.running, r)
		h.finished = append(h.finished, r)
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for wait, failures, idle := busyPoll, 0, false; ctx.Err() == nil; {
		for len(finished) > 0 {
			collect(<-finished)
		}
		var runs []*run
		var err error
		if !idle || !f.seesNothing(grace, wait/2) {
			// Cut off, an exchange could leave lanes held that nobody knows of.
			runs, err = h.exchange(grace, true)
		}
		idle = err == nil && len(runs)+len(h.running) == 0
		if err != nil {
			if failures++; failures == 1 || failures%30 == 0 {
				f.ledger.Log.Warn("inbox is interrupted and will try again", "topic", f.topic, "error", err)
			}
			pause.For(ctx, outageBackoff.After(failures))
			continue
		}
		failures, wait = 0, min(wait+wait/2, idlePoll)
		for _, r := range runs {
			wait = busyPoll
			h.running[r] = true
			go func() {
				f.work(ctx, r)
				finished <- r
			}()
		}
		// Under load, runs that finish close together share the next exchange.
		timer.Reset(wait)
	waiting:
		for enough := (len(h.running) + 1) / 2; ; {
			select {
			case r := <-finished:
				if collect(r); len(h.finished) >= enough {
					wait = busyPoll
					break waiting
				} else if len(h.finished) == 1 {
					timer.Reset(busyPoll)
				}
			case <-f.wake:
				wait, idle = busyPoll, false
				timer.Reset(0)
			case <-timer.C:
				break waiting
			case <-ctx.Done():
				break waiting
			}
		}
	}

	for len(h.running) > 0 {
		collect(<-finished)
	}
	if len(h.finished) > 0 {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWord)
		defer cancel()
		if _, err := h.exchange(last, false); err != nil {
			f.ledger.Log.Warn("inbox stopped without handing back its keys; they resume when its hold lapses", "topic", f.topic, "error", err)
		}
	}
}
