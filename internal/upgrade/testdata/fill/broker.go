package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/upgrade/shop"
	"github.com/millrace-go/millrace/kafka"
	"github.com/millrace-go/millrace/outbox"
)

// laggingBroker refuses invoices, and saves every record that it takes in the table on_broker.
// It holds some of those back from the consumers, as a partition that lags would.
type laggingBroker struct {
	*kafka.Publisher
	pool *pgxpool.Pool

	mu   sync.Mutex
	held []outbox.Record
}

func (b *laggingBroker) PublishBatch(ctx context.Context, records []outbox.Record) []error {
	b.mu.Lock()
	defer b.mu.Unlock()
	errs := make([]error, len(records))
	refused := false
	for i, r := range records {
		if r.Topic == shop.Invoices {
			errs[i] = fmt.Errorf("%w: the topic does not exist", outbox.ErrRefused)
			refused = true
			continue
		}
		b.take(context.WithoutCancel(ctx), r)
	}
	if !refused {
		return nil
	}
	return errs
}

func (b *laggingBroker) take(ctx context.Context, r outbox.Record) {
	var names, values []string
	headers := map[string]string{}
	// The relay may use the record's memory again.
	kept := outbox.Record{ID: strings.Clone(r.ID), Topic: r.Topic, Key: []byte(string(r.Key)), Payload: []byte(string(r.Payload))}
	for _, h := range r.Headers {
		names, values = append(names, h.Key), append(values, string(h.Value))
		headers[h.Key] = string(h.Value)
		kept.Headers = append(kept.Headers, outbox.Header{Key: h.Key, Value: []byte(string(h.Value))})
	}
	must(b.pool.Exec(ctx, `INSERT INTO on_broker (id, topic, key, header_names, header_values, payload) VALUES ($1, $2, $3, $4, $5, $6)`,
		r.ID, r.Topic, r.Key, names, values, r.Payload))
	if lags(r, headers) {
		b.held = append(b.held, kept)
		return
	}
	b.publish(ctx, kept)
}

func lags(r outbox.Record, headers map[string]string) bool {
	switch headers["saga_id"] {
	case "command-on-topic", "reply-in-outbox":
		return headers[millrace.MetaType] == "charge"
	case "reply-on-topic":
		return r.Topic == shop.Replies
	case "undo-on-topic":
		return headers[millrace.MetaType] == "release"
	}
	return string(r.Payload) == "unread"
}

func (b *laggingBroker) heldCount() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.held)
}

// deliver lets the consumers have the command that was held back for a saga.
func (b *laggingBroker) deliver(ctx context.Context, sagaID string) {
	for _, r := range b.held {
		if strings.HasPrefix(string(r.Key), sagaID+"/") {
			b.publish(ctx, r)
		}
	}
}

func (b *laggingBroker) publish(ctx context.Context, r outbox.Record) {
	for _, err := range b.Publisher.PublishBatch(ctx, []outbox.Record{r}) {
		check(err)
	}
}
