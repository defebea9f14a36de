package main

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace-go/millrace/internal/pause"
)

func init() {
	ours, stock := latency("relay", ourOutbox), latency("tuned forwarder", quickOutbox)
	register(group{name: "latency", rank: 25, measures: []measure{
		{"p99", p99, ours, stock, atMost(0.5)},
		{"p50", p50, ours, stock, target{}},
		{"million-uncommitted", p99, besideUncommitted(ours, 1_000_000), ours, atMost(2)},
	}})
}

const latencyEvents = 5_000

// latency times each event of a steady stream from its commit to the broker.
func latency(name string, s sender) *side {
	settings := "Latency: 1,000 transactions a second for 5 seconds, from sending COMMIT until a franz-go reader has the record. " +
		"The first 1.5 seconds are left out."
	return &side{name: name, settings: []string{settings, s.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.shop(ctx, s, standard(latencyEvents))
		if err != nil {
			return nil, err
		}
		reader, err := t.client()
		if err != nil {
			return nil, err
		}
		if err := t.settle(ctx); err != nil {
			return nil, err
		}
		if err := s.start(ctx, t); err != nil {
			return nil, err
		}
		warmUp := w.events * 3 / 10
		var (
			transact  = throughPgx(t, s, w)
			committed = make([]atomic.Int64, w.events)
			took      []time.Duration
			wrote     time.Duration
			m         = t.meter(warmUp, w.events)
			began     = time.Now()
		)
		g, running := errgroup.WithContext(ctx)
		g.Go(func() error {
			return audit(running, reader, w, func(number int) {
				if number >= warmUp {
					took = append(took, time.Since(began)-time.Duration(committed[number].Load()))
				}
				m.add(1)
			})
		})
		g.Go(func() error {
			defer func() { wrote = time.Since(began) }()
			return w.inParallel(running, writers, func(ctx context.Context, e event) error {
				pause.For(ctx, time.Duration(e.number)*time.Millisecond-time.Since(began))
				return transact(ctx, e, func() { committed[e.number].Store(int64(time.Since(began))) })
			})
		})
		if err := g.Wait(); err != nil {
			return nil, err
		}
		slices.Sort(took)
		percentile := func(p int) float64 { return took[len(took)*p/100].Seconds() * 1000 }
		return figures{p50: percentile(50), p99: percentile(99), perSecond: float64(w.events) / wrote.Seconds()}, m.stopProfile()
	}}
}

// besideUncommitted leaves a transaction open that has added many events.
func besideUncommitted(s *side, events int) *side {
	return &side{name: s.name + " beside a million uncommitted events", settings: s.settings, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, standard(events))
		if err != nil {
			return nil, err
		}
		tx, err := t.pool.Begin(ctx)
		if err != nil {
			return nil, err
		}
		defer tx.Rollback(ctx)
		// They share the topic of the others, whose audit would find any that was sent.
		if err := w.chunks(0, w.events, func(events []event) error { return addEvents(ctx, t, tx, events...) }); err != nil {
			return nil, err
		}
		return s.run(ctx, t)
	}}
}
