package engine

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
)

// The inbox is polled at these intervals, or between them when a message falls due.
const (
	busyPoll = 5 * time.Millisecond
	idlePoll = 200 * time.Millisecond
)

// Inbox is what the subscriptions of one consumer share. While there are any, it polls for
// all of them in one statement, so that idle handlers cost nothing each, keeps their records, and prunes claims.
type Inbox struct {
	consumer *store.Consumer
	policy   retry.Policy
	// changed is raised when this process has stored a message or set one a new time.
	changed pause.Signal
	// mustReport is raised when a subscription is new or has news.
	mustReport pause.Signal

	mu            sync.Mutex
	subscriptions map[*Subscription]bool
	// groups has, for each topic and group, the end of the last subscription to it.
	groups map[topicGroup]<-chan struct{}
	// stop ends the background work, and waits for it.
	stop func()
}

// NewInbox returns the inbox of a consumer.
func NewInbox(consumer *store.Consumer, policy retry.Policy) *Inbox {
	return &Inbox{
		consumer: consumer, policy: policy, changed: pause.NewSignal(), mustReport: pause.NewSignal(),
		subscriptions: map[*Subscription]bool{}, groups: map[topicGroup]<-chan struct{}{},
	}
}

func (in *Inbox) join(s *Subscription) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.subscriptions[s] = true
	in.mustReport.Raise()
	if len(in.subscriptions) > 1 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var background errgroup.Group
	background.Go(func() error { return in.poll(ctx) })
	background.Go(func() error { return in.keepRecords(ctx) })
	background.Go(func() error { return in.consumer.Pruner.Run(ctx) })
	in.stop = func() {
		cancel()
		_ = background.Wait() // each logs its own failures
	}
}

func (in *Inbox) leave(s *Subscription) {
	in.mu.Lock()
	delete(in.subscriptions, s)
	last, stop := len(in.subscriptions) == 0, in.stop
	in.mu.Unlock()
	if last {
		stop()
	}
}

// poll wakes the feeds that have messages due, until ctx ends.
func (in *Inbox) poll(ctx context.Context) error {
	for failures := 0; pause.For(ctx, busyPoll); {
		due, err := in.consumer.DueQueues(ctx)
		if err != nil {
			failures++
			in.interrupted(ctx, failures, err)
			continue
		}
		failures = 0
		pause.Until(ctx, in.wake(due)-busyPoll, in.changed)
	}
	return nil
}

// wake wakes the feeds that are due now, and returns how long to wait for the next poll.
func (in *Inbox) wake(due []store.Due) time.Duration {
	subscriptions := in.members()
	wait := idlePoll
	for _, queue := range due {
		for _, s := range subscriptions {
			switch {
			case !s.mayOwn(queue):
			case queue.In <= 0:
				if queue.Suspect {
					s.suspectsDue.Store(true)
				}
				s.due.Raise()
			default:
				wait = min(wait, queue.In)
			}
		}
	}
	return wait
}

// interrupted logs some of the failures in a row, and waits before the next try.
func (in *Inbox) interrupted(ctx context.Context, failures int, err error) {
	if failures%30 == 1 && ctx.Err() == nil {
		in.consumer.Log.Warn("inbox is interrupted and will try again", "error", err)
	}
	pause.For(ctx, outageBackoff.After(failures))
}
