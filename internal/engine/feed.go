package engine

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

const (
	// defaultWorkers is how many stored keys are worked on at once: as many as kafka.Subscriber has live ones.
	defaultWorkers = 256
	// feedBytes is about the most that a feed has loaded.
	feedBytes = 32 << 20
	// laneBytes is about the most that it loads of one lane, so that lanes which hang leave room for others.
	laneBytes  = feedBytes / defaultWorkers
	renewEvery = store.HoldFor / 5
)

// feed delivers a subscription's stored messages as they fall due. It takes many lanes at
// once, and feeds in several processes share the lanes.
type feed struct {
	sub    *Subscription
	holder string
	out    chan<- *message.Message
	// gaveUp is closed when a feed that is stopping waits no longer for its messages.
	gaveUp <-chan struct{}

	running   map[*laneRun]bool
	ended     chan *laneRun
	returning []*laneRun
	renewedAt time.Time
}

// feed sends stored messages to out until ctx ends, and then returns its lanes.
func (s *Subscription) feed(ctx context.Context, out chan<- *message.Message) {
	// An exchange that is cut off could leave lanes held that nobody knows of.
	grace, stop := pause.Grace(ctx, shutdownGrace)
	defer stop()
	f := &feed{sub: s, holder: rand.Text(), out: out, gaveUp: grace.Done(), running: map[*laneRun]bool{}, ended: make(chan *laneRun)}
	defer f.forgetReturning()

	for failures := 0; failures > 0 && ctx.Err() == nil || f.wait(ctx); {
		taken, err := f.exchange(grace, true)
		if err != nil {
			failures++
			s.inbox.interrupted(ctx, failures, err)
			continue
		}
		failures = 0
		for _, held := range taken {
			r := newLaneRun(f, held)
			f.running[r] = true
			go func() {
				r.deliver(ctx)
				f.ended <- r
			}()
		}
	}

	for len(f.running) > 0 {
		f.collect(<-f.ended)
	}
	if len(f.returning) == 0 {
		return
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if _, err := f.exchange(last, false); err != nil {
		s.inbox.consumer.Log.Warn("inbox stopped without returning its keys; they resume when its hold lapses", "topic", s.topic, "error", err)
	}
}

// wait returns true when it is time for an exchange, and false when ctx ends.
func (f *feed) wait(ctx context.Context) bool {
	var timeout <-chan time.Time
	if len(f.running) > 0 {
		timeout = time.After(renewEvery - time.Since(f.renewedAt))
	}
	for {
		select {
		case r := <-f.ended:
			f.collect(r)
			if len(f.returning) >= len(f.running) {
				return ctx.Err() == nil
			}
			if len(f.returning) == 1 {
				timeout = time.After(busyPoll) // lanes that end close together share an exchange
			}
		case <-f.sub.due:
			return ctx.Err() == nil
		case <-timeout:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		}
	}
}

func (f *feed) collect(r *laneRun) {
	delete(f.running, r)
	f.returning = append(f.returning, r)
}

// exchange returns the lanes that have ended, renews the others, and takes new ones.
func (f *feed) exchange(ctx context.Context, take bool) ([]*store.Held, error) {
	queue, known := f.sub.queue()
	started := time.Now()
	x := store.Exchange{Holder: f.holder, Renew: started.Sub(f.renewedAt) >= renewEvery, AnyHandler: !known, TakeBytes: feedBytes, LaneBytes: laneBytes}
	for _, r := range f.returning {
		x.Return = append(x.Return, r.Held)
	}
	for r := range f.running {
		if x.Renew {
			x.Keep = append(x.Keep, r.Lane)
		}
		x.TakeBytes -= r.bytes
	}
	var slow []*laneRun
	if x.Renew {
		slow = f.slowSuspects()
	}
	for _, r := range slow {
		x.Excuse = append(x.Excuse, r.Lane)
	}
	if take && x.TakeBytes > 0 && !f.sub.paused.Load() {
		x.Take = f.workers(known) - len(f.running)
		x.TakeSuspects, x.LastChance = f.suspectsToTake(x.Take)
	}
	taken, err := queue.Exchange(ctx, x)
	if x.TakeSuspects > 0 {
		found := suspects.took(taken, x.LastChance)
		f.sub.suspectsDue.Store(found)
	}
	if err != nil {
		return nil, err
	}
	if x.Renew {
		f.renewedAt = started
	}
	for _, r := range slow {
		r.excused = true
		suspects.release(r.Held)
	}
	for _, r := range f.returning {
		if r.Failure != nil {
			f.sub.inbox.changed.Raise()
		}
	}
	f.forgetReturning()
	return taken, nil
}

func (f *feed) forgetReturning() {
	for _, r := range f.returning {
		if r.Suspect && !r.excused {
			suspects.release(r.Held)
		}
	}
	f.returning = nil
}

func (f *feed) workers(handlerKnown bool) int {
	switch {
	case !handlerKnown:
		return 1
	case f.sub.inbox.policy.Workers > 0:
		return f.sub.inbox.policy.Workers
	}
	return max(defaultWorkers, int(f.sub.widened.Load()))
}
