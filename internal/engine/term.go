package engine

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/store"
)

// term is the time for which a subscription delivers messages, live and stored, under one
// generation of its handler. A replay ends it. By the time that the next one begins, the
// contexts of all its messages have ended, so none can be admitted as the next one's.
type term struct {
	// fenced: its subscriber can replay. Otherwise it lasts as long as the subscription.
	fenced     bool
	generation int64
	end        context.CancelFunc
}

// prepareRetry is how often a replay's preparation looks at what it waits for.
const prepareRetry = 200 * time.Millisecond

// Read implements [flow.Link].
func (s *Subscription) Read(ctx context.Context, read func(context.Context, flow.Replay)) {
	for failures := 0; ctx.Err() == nil; {
		record := s.current()
		switch {
		case record == nil:
			pause.Until(ctx, time.Minute, s.changed)
		case record.Replay.State == store.Preparing:
			err := s.prepareReplay(ctx, record)
			s.setObstacle(err)
			s.inbox.mustReport.Raise()
			if err != nil {
				failures++
				if failures%100 == 30 {
					s.inbox.consumer.Log.Warn("replay is waiting", "handler", record.Name, "error", err)
				}
			}
			pause.For(ctx, min(prepareRetry*time.Duration(1+failures/10), time.Second))
		default:
			replay := flow.Replay{Generation: record.Replay.Generation}
			if record.Replay.State == store.Running {
				replay.Spans = record.Replay.Spans
			}
			s.setObstacle(nil)
			s.serve(ctx, &term{fenced: true, generation: replay.Generation}, func(ctx context.Context) { read(ctx, replay) })
			return
		}
	}
}

// serve runs a term, in which live delivers the subscriber's messages.
func (s *Subscription) serve(ctx context.Context, t *term, live func(context.Context)) {
	ctx, t.end = context.WithCancel(ctx)
	s.mu.Lock()
	if s.over {
		s.mu.Unlock()
		<-ctx.Done()
		return
	}
	s.serving.Add(1)
	defer s.serving.Done()
	s.term = t
	s.handler.Store(nil)
	if t.fenced && s.record.Replay.Generation != t.generation {
		t.end()
	}
	s.mu.Unlock()

	var background sync.WaitGroup
	background.Go(func() { s.feed(ctx, s.out) })
	if s.log != nil {
		background.Go(func() { s.measureLag(ctx, t) })
	}
	live(ctx)
	t.end()
	background.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.term = nil
}

// endReading keeps a term from outlasting the subscription's channel, which a decorator of
// the subscriber may close while the subscriber is still running.
func (s *Subscription) endReading() {
	s.mu.Lock()
	s.over = true
	if s.term != nil {
		s.term.end()
	}
	s.mu.Unlock()
	s.serving.Wait()
}

// prepareReplay is called between terms. It fails until every instance has left the group,
// which one that knows nothing of replays does only when it is stopped.
func (s *Subscription) prepareReplay(ctx context.Context, record *store.Record) error {
	if record.Group != s.group {
		return fmt.Errorf("an instance in the handler's present group, %q, must prepare it", record.Group)
	}
	var since time.Time
	if record.Replay.Since != nil {
		since = record.Replay.Since.Add(-store.ClockSkew)
	}
	rewinder, _ := s.log.(flow.Rewinder)
	spans, err := rewinder.Rewind(ctx, since)
	if err != nil {
		return err
	}
	if err := s.awaitWriters(ctx, record.Replay.Generation); err != nil {
		return err
	}
	s.setObstacle(nil)
	return s.queueOf(record).PrepareReplay(ctx, record.Replay, spans)
}

func (s *Subscription) queueOf(record *store.Record) store.Queue {
	return store.Queue{Consumer: s.inbox.consumer, Handler: record.StoredAs, Topic: s.topic}
}

// awaitWriters waits for the transactions that are open now, since one may have claimed an
// event just before the replay was asked for. It gives up if the replay moves on meanwhile.
func (s *Subscription) awaitWriters(ctx context.Context, generation int64) error {
	waiting, err := s.inbox.consumer.Writers(ctx)
	for err == nil && len(waiting) > 0 {
		for _, pid := range waiting {
			s.setObstacle(fmt.Errorf("the transaction of PostgreSQL process %d has claimed an event, and is still open", pid))
		}
		pause.For(ctx, prepareRetry)
		if replay := s.current().Replay; replay.Generation != generation || replay.State != store.Preparing {
			return context.Canceled
		}
		var open map[string]int
		open, err = s.inbox.consumer.Writers(ctx)
		maps.DeleteFunc(waiting, func(transaction string, _ int) bool {
			_, stillOpen := open[transaction]
			return !stillOpen
		})
	}
	return err
}
