package relay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/wire"
	"github.com/millrace-go/millrace/outbox/internal/eventlog"
)

var brokerBackoff = pause.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

// parkStuckPageAfter is how long a full page may fail, with nothing to show whether the
// publisher or the events are at fault, before it is parked to let others try.
const parkStuckPageAfter = time.Minute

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
	for step := range steps {
		since := time.Now()
		for failures := 1; ; failures++ {
			giveUp := step.Full() && time.Since(since) > parkStuckPageAfter
			var sendErr, err error
			tried := len(step.Seqs)
			step.Page, sendErr, err = s.sendWave(ctx, step.Page, giveUp)
			if err != nil {
				return err
			}
			if len(step.Seqs) == 0 {
				break
			}
			if len(step.Seqs) < tried {
				// The cursor passes the others, and keeps those that wait as gaps.
				s.sent.Store(new(step.after.Without(slices.Sorted(slices.Values(step.Seqs)))))
				s.counts.pass()
			}
			if worthLogging(failures) {
				s.log.Warn("relay could not send and will try again", "events", len(step.Seqs), "topic", step.Records[0].Topic, "error", sendErr)
			}
			if !pause.For(ctx, brokerBackoff.After(failures)) {
				return ctx.Err()
			}
			if !step.Full() {
				since = time.Now()
				step.appendNext(steps)
			}
		}
		s.sent.Store(new(step.after))
		s.counts.pass()
	}
	return nil
}

// worthLogging picks the first failure and then ever fewer, since an outage can last for hours.
func worthLogging(failures int) bool { return failures&(failures-1) == 0 || failures%64 == 0 }

// appendNext adds the next step, if there is one, so that the events which fail do
// not hold back those behind them.
func (s *step) appendNext(steps <-chan step) {
	select {
	case next, ok := <-steps:
		if ok {
			for i, seq := range next.Seqs {
				s.Add(seq, next.Records[i])
			}
			s.after = next.after
		}
	default:
	}
}

// sendWave sends or parks what it can of a page. It returns the rest, and the error that
// kept the first of those from being sent.
func (s *sender) sendWave(ctx context.Context, events eventlog.Page, giveUp bool) (rest eventlog.Page, sendErr, err error) {
	s.wave.Lock()
	defer s.wave.Unlock()
	eventlog.Apply(s.settings.format, events.Records)
	events, parked, err := s.splitBehindParked(ctx, events)
	if err != nil {
		return eventlog.Page{}, nil, err
	}
	if len(events.Seqs) == 0 {
		return eventlog.Page{}, nil, s.park(ctx, parked)
	}
	if err := ctx.Err(); err != nil {
		return eventlog.Page{}, nil, err
	}
	errs := s.publish(ctx, events.Records)
	s.counts.acknowledge(events.Records, errs)
	failedBefore := s.failed
	s.failed = nil
	if errs == nil {
		return eventlog.Page{}, nil, s.park(ctx, parked)
	}
	if err := ctx.Err(); err != nil {
		return eventlog.Page{}, nil, err
	}

	outcome := groupByKey(events, errs)
	s.failed = map[int64]bool{}
	for _, f := range outcome.failures {
		// A publisher that keeps failing an event while it takes others is refusing it.
		refused := errors.Is(f.err, wire.ErrRefused) || s.plainPublisher && (giveUp || failedBefore[f.seq] && len(outcome.sent) > 0)
		if refused || waitsFor(f.err) != noPartition {
			parked = append(parked, f.parkings(events)...)
			continue
		}
		if sendErr == nil {
			sendErr = f.err
		}
		s.failed[f.seq] = true
		for _, i := range f.held {
			rest.Add(events.Seqs[i], eventlog.Detached(&events.Records[i]))
		}
	}
	return rest, sendErr, s.park(ctx, parked)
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

// groupByKey groups the result of PublishBatch by key.
func groupByKey(events eventlog.Page, errs []error) outcome {
	var out outcome
	failing := map[eventlog.OrderKey]int{}
	for i, seq := range events.Seqs {
		key, keyed := eventlog.OrderKeyOf(&events.Records[i])
		if f, ok := failing[key]; ok {
			out.failures[f].held = append(out.failures[f].held, i)
		} else if errs == nil || errs[i] == nil {
			out.sent = append(out.sent, seq)
		} else {
			if keyed {
				failing[key] = len(out.failures)
			}
			out.failures = append(out.failures, failure{seq, errs[i], []int{i}})
		}
	}
	return out
}
