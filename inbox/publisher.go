package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/telemetry"
)

const maxPublishBytes = 64 << 20

// Config is shared by a [Publisher] and its [Subscriber]. Only Consumer is required.
type Config struct {
	// Consumer is the name that the messages are kept under.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Retention is how long a Publisher remembers an id; 30 days if zero, and at
	// least an hour.
	Retention time.Duration
	// Policy says how a Subscriber runs messages.
	Policy Policy
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

func (c Config) consumer(pool *pgxpool.Pool) (*store.Consumer, error) {
	if pool == nil {
		return nil, errors.New("inbox: the pool is nil")
	}
	consumer, err := store.New(pg.Pgx(pool), c.Schema, c.Consumer, c.Retention, c.Logger)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return consumer, nil
}

// Publisher is a Watermill publisher that stores messages in the inbox.
type Publisher struct {
	consumer *store.Consumer
	closed   atomic.Bool
}

// NewPublisher returns a publisher for the consumer's inbox.
func NewPublisher(pool *pgxpool.Pool, cfg Config) (*Publisher, error) {
	consumer, err := cfg.consumer(pool)
	if err != nil {
		return nil, err
	}
	return &Publisher{consumer: consumer}, nil
}

// Publish stores all of the messages or none, up to 64 MB, under the context of the first.
// It drops a message whose UUID the topic has had before. If that was under another key, it
// stores a dead letter instead. Messages that share the metadata millrace.MetaKey are
// delivered in the order in which they were stored.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	switch {
	case p.closed.Load():
		return errors.New("inbox: the publisher is closed")
	case topic == "":
		return errors.New("inbox: publish: no topic")
	case len(messages) == 0:
		return nil
	}
	entries, err := newEntries(messages)
	if err == nil {
		ctx, queue := messages[0].Context(), p.consumer.StoreFirst(topic)
		err = pg.RetryConflicts(ctx, func() error { return storeNew(ctx, queue, slices.Clone(entries)) })
	}
	if err != nil {
		return fmt.Errorf("inbox: publish to %q: %w", topic, err)
	}
	return nil
}

func newEntries(messages []*message.Message) ([]store.Entry, error) {
	entries, size := make([]store.Entry, len(messages)), 0
	for i, msg := range messages {
		if _, err := dedup.FromUUID(msg); err != nil {
			return nil, fmt.Errorf("message %d of %d: %w; set its UUID to the sender's id for it", i+1, len(messages), dedup.ErrNoID)
		}
		size += len(msg.UUID) + len(msg.Payload)
		for name, value := range msg.Metadata {
			size += len(name) + len(value)
		}
		if size > maxPublishBytes {
			return nil, fmt.Errorf("the messages are over the limit of %d bytes for one call", maxPublishBytes)
		}
		metadata := msg.Copy().Metadata
		if millrace.Time(msg).IsZero() {
			metadata[millrace.MetaTime] = time.Now().UTC().Format(millrace.TimeLayout)
		}
		origin := telemetry.OriginOf(msg.Context())
		if origin.Parent != "" && metadata[telemetry.HeaderParent] == "" {
			origin.Stamp(metadata)
		}
		key := millrace.Key(msg)
		entries[i] = store.Entry{
			Content: store.Content{UUID: msg.UUID, Metadata: metadata, Payload: msg.Payload},
			Event:   store.NewEvent(msg.UUID, metadata, store.FingerprintOf(key, msg.Payload)),
			Key:     key,
		}
	}
	return entries, nil
}

// storeNew stores the entries that are not repeats.
func storeNew(ctx context.Context, queue store.Queue, entries []store.Entry) error {
	// An entry that is given an id of its own is looked up again under that.
	for renamed := true; renamed; {
		var err error
		if entries, renamed, err = dropRepeats(ctx, queue, entries); err != nil || len(entries) == 0 {
			return err
		}
	}
	if err := queue.ClaimAndAdd(ctx, entries); err != nil {
		return err
	}
	for _, e := range entries {
		if e.Failure.Dead {
			queue.Report(e.ID, e.Failure)
		}
	}
	return nil
}

// dropRepeats also makes a dead letter of each entry that may or may not be a repeat. It
// compares no payloads, since a webhook's sender often changes that of a repeat.
func dropRepeats(ctx context.Context, queue store.Queue, entries []store.Entry) (kept []store.Entry, renamed bool, err error) {
	lookups := make([]*store.Lookup, len(entries))
	for i, e := range entries {
		lookups[i] = &store.Lookup{Event: e.Event}
	}
	if err := queue.LookUp(ctx, lookups); err != nil {
		return nil, false, err
	}
	inCall := map[string]*store.Earlier{}
	for i, e := range entries {
		switch earlier := cmp.Or(lookups[i].Earlier, inCall[e.ID]); {
		case earlier == nil && lookups[i].TooOld:
			e.Failure = retry.Failure{Err: store.ErrTooOld, Dead: true}
		case earlier == nil:
			e.KnownNew = true
		case earlier.Fingerprint != nil && e.Fingerprint.OtherKey(*earlier.Fingerprint):
			e.ID, renamed = e.OwnID(), true
			e.Failure = retry.Failure{Err: store.ErrIDTaken, Dead: true}
		default:
			continue
		}
		inCall[e.ID] = &store.Earlier{Fingerprint: new(e.Fingerprint)}
		kept = append(kept, e)
	}
	return kept, renamed, nil
}

// Close makes later calls to Publish fail. It leaves the pool open.
func (p *Publisher) Close() error {
	p.closed.Store(true)
	return nil
}
