package main

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/queue"
)

func init() {
	live := standard(20_000)
	few, many := drainStored(10_000, 10), drainStored(100_000, 10).onlyOnce()
	// A cost within 20% is a rate of 1/1.2.
	flat := atLeast(0.833)
	register(group{name: "inbox", rank: 50, measures: []measure{
		{"failing-keys", perSecond, besideFailingKeys(live.events, 100_000), consume("consumer", ourConsumer, live), atLeast(0.8)},
		{"drain-many-keys-flat", perSecond, many, few, flat},
		{"drain-many-keys", perSecond, many, consume("stock consumer", stockConsumer, live), atLeast(1)},
		{"drain-one-key-flat", perSecond, drainStored(100_000, 0).onlyOnce(), drainStored(10_000, 0).onlyOnce(), flat},
	}})
}

// besideFailingKeys times the healthy keys of a stream in which every hundredth key
// always fails, and already has many messages stored.
func besideFailingKeys(live, stored int) *side {
	settings := []string{consumeSettings, ourConsumer.settings}
	return &side{name: "consumer, 1% of keys failing", settings: settings, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, standard(stored+live))
		if err != nil {
			return nil, err
		}
		stored := t.size(stored)
		failing := (w.keys + 99) / 100
		for i := range w.events {
			if i < stored {
				w.accounts[i] = int32(i % failing * 100)
			}
			w.void[i] = w.accounts[i]%100 == 0
		}
		if err := t.store(ctx, w, stored); err != nil {
			return nil, err
		}
		if err := t.produce(ctx, w, stored); err != nil {
			return nil, err
		}
		t.silence() // each failure is logged
		got, err := ourConsumer.time(ctx, t, w)
		if err != nil {
			return nil, err
		}
		return got, t.expect(ctx, w.events-w.effects(), `SELECT count(*) FROM inbox`)
	}}
}

// drainStored times a consumer whose messages are all in the inbox and due. With a
// perKey of zero they share one key.
func drainStored(messages, perKey int) *side {
	name := number(float64(messages)) + " stored on one key"
	if perKey > 0 {
		name = fmt.Sprintf("%s stored, %d a key", number(float64(messages)), perKey)
	}
	return &side{name: name, settings: []string{consumeSettings, ourConsumer.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
		w, err := t.workload(ctx, standard(messages).with(func(s *shape) {
			if s.keys = 1; perKey > 0 {
				s.keys = max(t.size(messages)/perKey, 2)
			}
		}))
		if err != nil {
			return nil, err
		}
		if err := t.store(ctx, w, w.events); err != nil {
			return nil, err
		}
		got, err := ourConsumer.time(ctx, t, w)
		if err != nil {
			return nil, err
		}
		return got, t.expect(ctx, 1, `SELECT (NOT EXISTS (SELECT FROM inbox))::int`)
	}}
}

// store puts the first events in the inbox as the middleware would, but in bulk.
func (t *trial) store(ctx context.Context, w *workload, events int) error {
	ledger, err := claims.New(pg.Pgx(t.pool), t.name, consumerName, 0, t.log)
	if err != nil {
		return err
	}
	q := queue.Queue{Ledger: ledger, Handler: handlerName(0), Topic: w.topicNames[0]}
	err = w.chunks(0, events, func(events []event) error {
		now, entries := time.Now(), make([]queue.Entry, len(events))
		for i, e := range events {
			msg := e.message(ctx)
			msg.Metadata[millrace.MetaTime] = now.UTC().Format(millrace.TimeLayout)
			entries[i] = queue.Entry{
				Content: queue.ContentOf(msg), Key: millrace.Key(msg), Event: claims.NewEvent(e.id, now), History: queue.History{Vouched: true},
			}
		}
		b := ledger.Schema.Begin()
		q.Store(b, entries)
		return b.Commit(ctx, ledger.DB)
	})
	if err != nil {
		return err
	}
	return t.settle(ctx, "inbox", "inbox_lanes")
}
