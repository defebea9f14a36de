package main

import "context"

func init() {
	many, few := standard(15_000), standard(4_000)
	register(group{name: "write", rank: 20, measures: []measure{
		{
			"16-writers", perSecond, write("Writer.Add, 16 writers", ourOutbox, throughPgx, writers, many),
			write("forwarder's publisher, 16 writers", stockOutbox, throughPgx, writers, many), atLeast(1),
		},
		{
			"1-writer", perSecond, write("Writer.Add, 1 writer", ourOutbox, throughPgx, 1, few),
			write("forwarder's publisher, 1 writer", stockOutbox, throughPgx, 1, few), atLeast(1),
		},
	}})
}

// write times business transactions. The relay starts afterwards, only to show that
// what they stored is whole.
func write(name string, s sender, through way, workers int, shape shape) *side {
	settings := "Writing: BEGIN, one INSERT, one event and COMMIT, with no relay running, timed after the first tenth."
	return &side{name: name, settings: []string{settings, s.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.shop(ctx, s, shape)
		if err != nil {
			return nil, err
		}
		if err := t.settle(ctx); err != nil {
			return nil, err
		}
		transact, m := through(t, s, w), t.meter(max(w.events/10, 1), w.events)
		err = w.inParallel(ctx, workers, func(ctx context.Context, e event) error {
			defer m.add(1)
			return transact(ctx, e, func() {})
		})
		if err != nil {
			return nil, err
		}
		got, err := m.wait(ctx)
		if err != nil {
			return nil, err
		}
		if err := t.expect(ctx, w.effects(), `SELECT count(*) FROM orders`); err != nil {
			return nil, err
		}
		if err := s.start(ctx, t); err != nil {
			return nil, err
		}
		return got, t.audit(ctx, w)
	}}
}
