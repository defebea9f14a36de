package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/headers"
)

func init() {
	live, fewKeys := standard(20_000), standard(50_000).with(func(s *shape) { s.keys = 400 })
	few, many := drainStored("", ourConsumer, 10_000, 10), drainStored("", ourConsumer, 100_000, 10).onlyOnce()
	// A cost within 20% is a rate of 1/1.2.
	flat := atLeast(0.833)
	register(group{name: "inbox", rank: 50, measures: []measure{
		{"failing-keys", perSecond, besideFailingKeys(live.events, 90_000), consume("consumer", ourConsumer, live), atLeast(0.8)},
		{"drain-many-keys-flat", perSecond, many, few, flat},
		{"drain-many-keys", perSecond, many, consume("consumer", ourConsumer, live), atLeast(1)},
		{"drain-shared", perSecond, drainStored(", shared", sharedConsumer, 50_000, 125), consume("shared transactions, 400 keys", sharedConsumer, fewKeys), atLeast(1)},
		{"drain-batch", perSecond, drainStored(", in batches", batchConsumer, 50_000, 125), consume("a statement a batch, 400 keys", batchConsumer, fewKeys), atLeast(1)},
		{"drain-one-key-flat", perSecond, drainStored("", ourConsumer, 30_000, 0).onlyOnce(), drainStored("", ourConsumer, 3_000, 0).onlyOnce(), flat},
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
func drainStored(suffix string, c consumer, messages, perKey int) *side {
	name := number(float64(messages)) + " stored on one key"
	if perKey > 0 {
		name = fmt.Sprintf("%s stored, %d a key", number(float64(messages)), perKey)
	}
	return &side{name: name + suffix, settings: []string{consumeSettings, c.settings}, run: func(ctx context.Context, t *trial) (figures, error) {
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
		got, err := c.time(ctx, t, w)
		if err != nil {
			return nil, err
		}
		return got, t.expect(ctx, 1, `SELECT (NOT EXISTS (SELECT FROM inbox))::int`)
	}}
}

// store puts the first events in the inbox, all due. It copies them in the stored
// format, since having a handler fail on each would take longer than the timed part.
func (t *trial) store(ctx context.Context, w *workload, events int) error {
	columns := []string{
		"consumer", "handler", "topic", "lane", "key", "event_id", "uuid", "headers", "payload",
		"event_time", "due_at", "attempts", "vouched", "reached",
	}
	err := w.chunks(0, events, func(events []event) error {
		now := time.Now()
		_, err := t.pool.CopyFrom(ctx, pgx.Identifier{"inbox"}, columns, pgx.CopyFromSlice(len(events), func(i int) ([]any, error) {
			e := events[i]
			metadata := e.message(ctx).Metadata
			metadata[millrace.MetaTime] = now.UTC().Format(millrace.TimeLayout)
			lane := sha256.Sum256(headers.Append(headers.Append(nil, consumerName, handlerName(0)), e.topic, e.key))
			return []any{
				consumerName, handlerName(0), e.topic, lane[:16], e.key, e.id, []byte(e.id), headers.Pack(metadata), e.payload,
				now, now, 0, true, false,
			}, nil
		}))
		return err
	})
	if err != nil {
		return err
	}
	err = t.exec(ctx, `INSERT INTO inbox_lanes (lane, consumer, handler, topic, due_at)
		SELECT lane, consumer, handler, topic, min(due_at) FROM inbox GROUP BY lane, consumer, handler, topic`)
	if err != nil {
		return err
	}
	return t.settle(ctx, "inbox", "inbox_lanes")
}
