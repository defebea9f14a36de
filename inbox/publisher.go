package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/dedup"
	"github.com/millrace-go/millrace/internal/claims"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/queue"
	"github.com/millrace-go/millrace/internal/telemetry"
)

const maxPublishBytes = 64 << 20

// Config is shared by a [Publisher] and its [Subscriber]. Only Consumer is required.
type Config struct {
	// Consumer is the name that the messages are kept under.
	Consumer string
	// Schema is the PostgreSQL schema, millrace.DefaultSchema if empty.
	Schema string
	// Retention is how long a Publisher remembers an id; 14 days if zero, and at
	// least an hour.
	Retention time.Duration
	// Policy says how a Subscriber runs messages.
	Policy Policy
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
}

func (c Config) ledger(pool *pgxpool.Pool) (*claims.Ledger, error) {
	if pool == nil {
		return nil, errors.New("inbox: the pool is nil")
	}
	ledger, err := claims.New(pg.Pgx(pool), c.Schema, c.Consumer, c.Retention, c.Logger)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return ledger, nil
}

// Publisher is a Watermill publisher that stores messages in the inbox.
type Publisher struct {
	ledger *claims.Ledger
	closed atomic.Bool
}

// NewPublisher returns a publisher for the consumer's inbox.
func NewPublisher(pool *pgxpool.Pool, cfg Config) (*Publisher, error) {
	ledger, err := cfg.ledger(pool)
	if err != nil {
		return nil, err
	}
	return &Publisher{ledger: ledger}, nil
}

// Publish stores all of the messages or none, up to 64 MB, under the context of the first.
// It drops a message whose UUID the topic has had before. Messages that share the
// metadata millrace.MetaKey are delivered in the order in which they were stored.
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
		// Two calls with the same ids in different orders can deadlock.
		for range 10 {
			if err = p.store(messages[0].Context(), queue.StoreFirst(p.ledger, topic), entries); !pg.Conflict(err) {
				break
			}
		}
	}
	if err != nil {
		return fmt.Errorf("inbox: publish to %q: %w", topic, pg.Explain(err))
	}
	return nil
}

func newEntries(messages []*message.Message) ([]queue.Entry, error) {
	entries, seen, size := make([]queue.Entry, 0, len(messages)), map[string]bool{}, 0
	for i, msg := range messages {
		if msg.UUID == "" {
			return nil, fmt.Errorf("message %d of %d: %w; set its UUID to the sender's id for it", i+1, len(messages), dedup.ErrNoID)
		}
		size += len(msg.UUID) + len(msg.Payload)
		for name, value := range msg.Metadata {
			size += len(name) + len(value)
		}
		if size > maxPublishBytes {
			return nil, fmt.Errorf("the messages are over the limit of %d bytes for one call", maxPublishBytes)
		}
		if seen[msg.UUID] {
			continue
		}
		seen[msg.UUID] = true
		if millrace.Time(msg).IsZero() {
			msg = msg.Copy()
			msg.Metadata[millrace.MetaTime] = time.Now().UTC().Format(millrace.TimeLayout)
		}
		if origin := telemetry.OriginOf(messages[i].Context()); origin.Parent != "" && msg.Metadata[telemetry.HeaderParent] == "" {
			msg = msg.Copy()
			origin.Stamp(msg.Metadata)
		}
		entries = append(entries, queue.Entry{
			Content: queue.ContentOf(msg), Key: millrace.Key(msg), Event: claims.NewEvent(msg.UUID, millrace.Time(msg)),
		})
	}
	return entries, nil
}

func (p *Publisher) store(ctx context.Context, q queue.Queue, entries []queue.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, pg.Stalled)
	defer cancel()
	tx, err := q.DB.Begin(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Close()
	events := make([]*claims.Event, len(entries))
	for i := range entries {
		events[i] = &entries[i].Event
	}
	if err := tx.Send(ctx, q.Claim(q.Handler, events)); err != nil {
		return err
	}
	var fresh []queue.Entry
	for _, e := range entries {
		switch e.Event.Verdict {
		case claims.Duplicate:
			continue
		case claims.TooOld:
			e.Failure = queue.Failure{Err: claims.ErrTooOld, Dead: true}
			q.Report(e.Event.ID, e.Failure)
		case claims.Fresh:
			e.Vouched = true
		}
		fresh = append(fresh, e)
	}
	if len(fresh) == 0 {
		return nil
	}
	b := q.Schema.Begin()
	q.Store(b, fresh)
	return tx.Commit(ctx, b.Statements()...)
}

// Close makes later calls to Publish fail. It leaves the pool open.
func (p *Publisher) Close() error {
	p.closed.Store(true)
	return nil
}
