package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/store"
)

// Stored is a message in the inbox.
type Stored struct {
	// ID is the inbox's own number for it, which inbox.Store takes.
	ID       int64     `json:"id"`
	Consumer string    `json:"consumer"`
	Handler  string    `json:"handler"`
	Topic    string    `json:"topic"`
	Key      string    `json:"key"`
	EventID  string    `json:"event_id"`
	Type     string    `json:"type,omitempty"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error,omitempty"`
	StoredAt time.Time `json:"stored_at"`
	// DueAt is when it is next tried. It is zero for a dead letter, and behind another message.
	DueAt time.Time `json:"due_at,omitzero"`
	Dead  bool      `json:"dead"`
	// Behind is the ID of the message that holds it back, if one does.
	Behind int64 `json:"behind,omitempty"`
}

func newStored(m store.Match) Stored {
	s := Stored{
		ID: m.Seq, Consumer: m.Consumer, Handler: m.Handler, Topic: m.Topic, Key: m.Key, EventID: m.EventID,
		Type: m.Message.Metadata.Get(millrace.MetaType), Attempts: m.Attempts, Error: m.Error, StoredAt: m.StoredAt, Dead: m.DueAt == nil,
	}
	if m.First != m.Seq {
		s.Behind = m.First
	} else if m.DueAt != nil {
		s.DueAt = *m.DueAt
	}
	return s
}

// State describes the message's state for a person to read.
func (s Stored) State() string {
	switch {
	case s.Dead:
		return "dead letter"
	case s.Behind != 0:
		return "waiting"
	case s.Attempts > 0:
		return "retrying"
	}
	return "queued"
}

// Cursor is the message's place in a list.
func (s Stored) Cursor() int64 { return s.ID }

// ListStored returns a consumer's stored messages, or those of all if the name is empty, oldest
// first. Its cost grows with the size of the inbox.
func (a *Admin) ListStored(ctx context.Context, consumer string, page inbox.Page) (messages []Stored, _ error) {
	limit, err := listing.Limit(page.Limit)
	if err != nil {
		return nil, fmt.Errorf("admin: %w", err)
	}
	b := a.schema.Snapshot()
	store.ListStored(b, consumer, page.After, limit, func(m store.Match) { messages = append(messages, newStored(m)) })
	if err := b.Commit(ctx, a.db); err != nil {
		return nil, fmt.Errorf("admin: list stored messages: %w", err)
	}
	return messages, nil
}

// CountStored returns how many messages [Admin.ListStored] has.
func (a *Admin) CountStored(ctx context.Context, consumer string) (n int, _ error) {
	b := a.schema.Snapshot()
	store.CountStored(b, consumer, &n)
	if err := b.Commit(ctx, a.db); err != nil {
		return 0, fmt.Errorf("admin: count stored messages: %w", err)
	}
	return n, nil
}

// ErrNotStored is wrapped by the error for a message that is not in the inbox.
var ErrNotStored = errors.New("no such stored message")

// GetStored returns the message that has this [Stored.EventID] and [Stored.ID], with its headers and payload.
func (a *Admin) GetStored(ctx context.Context, eventID string, id int64) (s Stored, msg *message.Message, _ error) {
	b := a.schema.Snapshot()
	store.GetStored(b, eventID, id, func(m store.Match) { s, msg = newStored(m), m.Message })
	if err := b.Commit(ctx, a.db); err != nil {
		return Stored{}, nil, fmt.Errorf("admin: read a stored message: %w", err)
	}
	if msg == nil {
		return Stored{}, nil, fmt.Errorf("admin: %w: %d", ErrNotStored, id)
	}
	return s, msg, nil
}
