package outbox

import (
	"context"
	"errors"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
)

var brokerBackoff = pause.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

// patience is how long a full page may fail, with nothing to show whether the
// publisher or the events are at fault, before it is parked to let others try.
const patience = time.Minute

// sender hands pages to the publisher, one wave at a time.
type sender struct {
	*term
	// parkedTopics holds every topic that has parked events, and maybe others.
	parkedTopics map[string]bool
	// failed holds the events that failed in the wave before.
	failed map[int64]bool
}

// run sends steps until there are no more, and moves the sent position.
func (s *sender) run(ctx context.Context, steps <-chan step) error {
	if err := s.loadParkedTopics(ctx); err != nil {
		return err
	}
	for step := range steps {
		since := time.Now()
		for failures := 1; ; failures++ {
			giveUp := step.full() && time.Since(since) > patience
			var trouble, err error
			if step.page, trouble, err = s.wave(ctx, step.page, giveUp); err != nil {
				return err
			}
			if len(step.seqs) == 0 {
				break
			}
			// The first failure and then ever fewer, since an outage can last for hours.
			if failures&(failures-1) == 0 || failures%64 == 0 {
				s.log.Warn("relay could not send and will try again", "events", len(step.seqs), "topic", step.records[0].Topic, "error", trouble)
			}
			if !pause.For(ctx, brokerBackoff.After(failures)) {
				return ctx.Err()
			}
			if !step.full() {
				since = time.Now()
				step.takeOn(steps)
			}
		}
		s.sent.Store(new(step.after))
		s.tally.pass()
	}
	return nil
}

// takeOn adds the next step, if there is one, so that the events which fail do
// not hold back those behind them.
func (s *step) takeOn(steps <-chan step) {
	select {
	case next, ok := <-steps:
		if ok {
			for i, seq := range next.seqs {
				s.add(seq, next.records[i])
			}
			s.after = next.after
		}
	default:
	}
}

// wave sends or parks what it can of a page. It returns the rest, and what kept
// the first of those from being sent.
func (s *sender) wave(ctx context.Context, events page, giveUp bool) (rest page, trouble, err error) {
	s.cfg.Format.apply(events.records)
	if events, err = s.parkBehindParked(ctx, events); err != nil || len(events.seqs) == 0 {
		return page{}, nil, err
	}
	if err := ctx.Err(); err != nil {
		return page{}, nil, err
	}
	errs := s.publish(ctx, events.records)
	s.tally.acknowledge(events.records, errs)
	failedBefore := s.failed
	if s.failed = nil; errs == nil {
		return page{}, nil, nil
	}
	if err := ctx.Err(); err != nil {
		return page{}, nil, err
	}

	outcome := sortOut(events, errs)
	var refused []failure
	s.failed = map[int64]bool{}
	for _, f := range outcome.failures {
		// A publisher that keeps failing an event while it takes others is refusing it.
		if errors.Is(f.err, ErrRefused) || s.guess && (giveUp || failedBefore[f.seq] && len(outcome.sent) > 0) {
			refused = append(refused, f)
			continue
		}
		if trouble == nil {
			trouble = f.err
		}
		s.failed[f.seq] = true
		for _, i := range f.held {
			rest.add(events.seqs[i], detached(&events.records[i]))
		}
	}
	return rest, trouble, s.park(ctx, events, refused)
}

// failure is the first event of a key that was not sent.
type failure struct {
	seq int64
	err error
	// held indexes it and the later events of its key, in order.
	held []int
}

type outcome struct {
	sent     []int64
	failures []failure
}

// sortOut groups the result of PublishBatch by key.
func sortOut(events page, errs []error) outcome {
	var out outcome
	failing := map[lane]int{}
	for i, seq := range events.seqs {
		lane, keyed := laneOf(&events.records[i])
		if f, ok := failing[lane]; ok {
			out.failures[f].held = append(out.failures[f].held, i)
		} else if errs == nil || errs[i] == nil {
			out.sent = append(out.sent, seq)
		} else {
			if keyed {
				failing[lane] = len(out.failures)
			}
			out.failures = append(out.failures, failure{seq, errs[i], []int{i}})
		}
	}
	return out
}
