package main

import (
	"context"
	"fmt"
	"io"
)

func init() {
	backlog := standard(400_000)
	ours := drain("relay", ourOutbox, backlog)
	// The forwarder's query slows as its backlog grows, so a smaller one favours it.
	stock := drain("forwarder, 30,000 events", stockOutbox, standard(30_000))
	register(group{name: "relay", rank: 10, measures: []measure{
		{"deleting-poller", perSecond, ours, drain("deleting poller", deletingPoller, backlog), atLeast(2)},
		{"forwarder", perSecond, ours, stock, atLeast(40)},
		{"tuned-forwarder", perSecond, ours, drain("tuned forwarder, 30,000 events", quickOutbox, standard(30_000)), target{}},
		{"marking-poller", perSecond, ours, drain("marking poller", markingPoller, backlog), atLeast(3)},
		{"copy", perSecond, ours, copyOut(backlog), atLeast(0.5)},
		{"old-transaction", perSecond, besideOldTransaction(ours), ours, atLeast(0.9)},
		{"watermill-kafka", perSecond, drain("relay through watermill-kafka", ourOutboxOnSarama, standard(100_000)), stock, atLeast(3)},
	}})
}

const drainSettings = "Draining: a committed backlog (400,000 events in the relay group), timed from the broker's first " +
	"record to its last, and then read back."

// drain times a relay that starts with a backlog.
func drain(name string, s sender, shape shape) *side {
	return &side{name: name, settings: []string{drainSettings, s.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := s.backlog(ctx, t, shape)
		if err != nil {
			return nil, err
		}
		got, err := t.timeArrivals(ctx, w, func() error { return s.start(ctx, t) })
		if err != nil {
			return nil, err
		}
		return got.rateAndCPU(), t.audit(ctx, w)
	}}
}

// besideOldTransaction holds a snapshot and a transaction id from before the backlog.
func besideOldTransaction(s *side) *side {
	return &side{name: s.name + " beside an old transaction", settings: s.settings, run: func(ctx context.Context, t *trial) (figures, error) {
		tx, err := t.pool.Begin(ctx)
		if err != nil {
			return nil, err
		}
		defer tx.Rollback(ctx)
		if _, err := tx.Exec(ctx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()`); err != nil {
			return nil, err
		}
		return s.run(ctx, t)
	}}
}

func copyOut(shape shape) *side {
	settings := "COPY: Millrace's outbox table in binary format, to nowhere."
	return &side{name: "COPY", settings: []string{settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := ourOutbox.backlog(ctx, t, shape)
		if err != nil {
			return nil, err
		}
		conn, err := t.pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Release()
		m := t.meter(0, w.events)
		tag, err := conn.Conn().PgConn().CopyTo(ctx, io.Discard, `COPY outbox TO STDOUT (FORMAT binary)`)
		if err != nil {
			return nil, err
		}
		if copied := int(tag.RowsAffected()); copied != w.events {
			return nil, fmt.Errorf("copied %d of %d rows", copied, w.events)
		}
		m.add(w.events)
		got, err := m.wait(ctx)
		return got.rateAndCPU(), err
	}}
}
