package main

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
)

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
		f, err := t.flow(ctx, s, shape)
		if err != nil {
			return nil, err
		}
		if err := c.start(ctx, t, f.consumerPool, f.accounts); err != nil {
			return nil, err
		}
		if err := s.start(ctx, t); err != nil {
			return nil, err
		}
		got, err := f.run(ctx, t, func(int) {})
		if err != nil {
			return nil, err
		}
		return got, t.audit(ctx, f.workload)
	}}
}

// flow is writers that stay within a window of a consumer.
type flow struct {
	*accounts
	consumerPool *pgxpool.Pool
	transact     transaction
	// ahead has a token for each event that is written and not yet handled.
	ahead chan struct{}
}

func (t *trial) flow(ctx context.Context, s sender, shape shape) (*flow, error) {
	w, err := t.shop(ctx, s, shape)
	if err != nil {
		return nil, err
	}
	f := &flow{transact: throughPgx(t, s, w), ahead: make(chan struct{}, window)}
	if f.accounts, err = t.accounts(ctx, w); err != nil {
		return nil, err
	}
	// What the writers are ahead when the timing starts is work that is not timed.
	// Ending the timing while they are as far ahead makes up for it.
	f.meter.total -= min(window, f.meter.total/5)
	f.handled = func() {
		select {
		case <-f.ahead:
		default: // an event that was never written, which the audit will report
		}
	}
	f.consumerPool, err = t.connect(ctx, t.stack.postgres.URL)
	return f, err
}

// run writes the workload, and calls written after each transaction.
func (f *flow) run(ctx context.Context, t *trial, written func(number int)) (got figures, err error) {
	g, running := errgroup.WithContext(ctx)
	g.Go(func() (err error) {
		got, err = f.wait(running, t)
		return err
	})
	g.Go(func() error {
		return f.inParallel(running, writers, func(ctx context.Context, e event) error {
			if !f.void[e.number] {
				select {
				case f.ahead <- struct{}{}:
				case <-ctx.Done():
				}
			}
			if err := f.transact(ctx, e, func() {}); err != nil {
				return err
			}
			written(e.number)
			return nil
		})
	})
	err = g.Wait()
	return got, err
}
