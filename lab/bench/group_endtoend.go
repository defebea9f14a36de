package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
)

func init() {
	ours, stock := endToEnds("", standard(15_000))
	batched := endToEnd("Millrace, batch handler", pruningOutbox, batchConsumer((*accounts).handleEach), standard(15_000))
	register(group{name: "end-to-end", rank: 60, measures: []measure{
		{"sustained", perSecond, ours, stock, atLeast(2)},
		{"batch-loop", perSecond, batched, stock, target{}},
	}})
}

const (
	retention = time.Second
	// window keeps the writers from running ahead, so the rate is one that can last.
	window = 1_000
)

var pruningOutbox = millraceOutbox("Relay with clean-up: the defaults, and a Retention of one second.", retention, newPublisher)

func endToEnds(suffix string, shape shape) (ours, stock *side) {
	return endToEnd("Millrace"+suffix, pruningOutbox, ourConsumer, shape), endToEnd("tuned Watermill"+suffix, pruned(quickOutbox), stockConsumer, shape)
}

// pruned adds the clean-up that watermill-sql leaves to its user.
func pruned(s sender) sender {
	start := s.start
	s.start = func(ctx context.Context, t *trial) error {
		t.background(ctx, func(ctx context.Context) error {
			for pause.For(ctx, retention) {
				err := t.exec(ctx, `DELETE FROM `+forwarderTable+` WHERE created_at < localtimestamp - $1::interval
					AND transaction_id < (SELECT last_processed_transaction_id FROM watermill_offsets_`+forwarderTopic+`)`, retention)
				if err != nil {
					return err
				}
			}
			return nil
		})
		return start(ctx, t)
	}
	return s
}

// endToEnd runs writers, a relay and a consumer at once.
func endToEnd(name string, s sender, c consumer, shape shape) *side {
	settings := "End to end: 16 writers, at most 1,000 events ahead of the consumer. Both outboxes delete what is sent and a second old; " +
		"no claim is old enough to prune."
	return &side{name: name, settings: []string{settings, s.settings, consumeSettings, c.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.shop(ctx, s, shape)
		if err != nil {
			return nil, err
		}
		a, err := t.accounts(ctx, w)
		if err != nil {
			return nil, err
		}
		ahead := make(chan struct{}, window)
		a.handled = func() {
			select {
			case <-ahead:
			default: // an event that was never written, which the audit will report
			}
		}
		consumerPool, err := t.connect(ctx, t.stack.postgres.URL)
		if err != nil {
			return nil, err
		}
		if err := c.start(ctx, t, consumerPool, a); err != nil {
			return nil, err
		}
		if err := s.start(ctx, t); err != nil {
			return nil, err
		}
		var got figures
		transact := throughPgx(t, s, w)
		g, running := errgroup.WithContext(ctx)
		g.Go(func() (err error) {
			got, err = a.wait(running, t)
			return err
		})
		g.Go(func() error {
			return w.inParallel(running, writers, func(ctx context.Context, e event) error {
				if !w.void[e.number] {
					select {
					case ahead <- struct{}{}:
					case <-ctx.Done():
					}
				}
				return transact(ctx, e, func() {})
			})
		})
		if err := g.Wait(); err != nil {
			return nil, err
		}
		return got, t.audit(ctx, w)
	}}
}
