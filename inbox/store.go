package inbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/listing"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// DeadLetter is a message that is out of attempts. It holds back its key.
type DeadLetter struct {
	// ID is the inbox's own number for it.
	ID                       int64
	Consumer, Handler, Topic string
	// Key and EventID are shown as a hash if they are not text, or are very long.
	Key, EventID       string
	Attempts           int
	Error              string
	StoredAt, FailedAt time.Time
	// Waiting counts the messages behind it, up to 1,000.
	Waiting int
	// Message is set by [Store.Get].
	Message *message.Message
}

// Cursor is the dead letter's place in a list.
func (l DeadLetter) Cursor() int64 { return l.ID }

// Filter picks the dead letters that match all of its fields that are set.
type Filter struct {
	ID int64
	// Error matches any part of the error, in any letter case. The others must be equal.
	Consumer, Handler, Topic, Key, EventID, Error string
	// Before matches those that failed before this time.
	Before time.Time
	// All must be set to retry or discard with a filter that is otherwise empty.
	All bool
}

// Page is a part of the list of dead letters. Its After is a [DeadLetter.ID].
type Page = millrace.Page[int64]

// ErrNotFound is wrapped by the error for an ID that is not a dead letter's.
var ErrNotFound = errors.New("no such dead letter")

// Store finds and repairs the dead letters of every consumer in a schema.
type Store struct {
	db     pg.DB
	schema pg.Schema
}

// NewStore returns the store of a schema, millrace.DefaultSchema if it is empty.
func NewStore(pool *pgxpool.Pool, schema string) (*Store, error) {
	if pool == nil {
		return nil, errors.New("inbox: the pool is nil")
	}
	parsed, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	return &Store{pg.Pgx(pool), parsed}, nil
}

// List returns dead letters in the order in which they were stored, without
// their messages.
func (s *Store) List(ctx context.Context, filter Filter, page Page) ([]DeadLetter, error) {
	return s.load(ctx, filter, page, false)
}

// Count returns how many dead letters match. It reads them all.
func (s *Store) Count(ctx context.Context, filter Filter) (n int, err error) {
	n, err = store.Filter(filter).Count(ctx, s.db, s.schema)
	if err != nil {
		return 0, fmt.Errorf("inbox: count dead letters: %w", err)
	}
	return n, nil
}

// Get returns one dead letter with its message.
func (s *Store) Get(ctx context.Context, id int64) (DeadLetter, error) {
	letters, err := s.load(ctx, Filter{ID: id}, Page{Limit: 1}, true)
	if err != nil {
		return DeadLetter{}, err
	}
	if len(letters) == 0 || letters[0].ID != id {
		return DeadLetter{}, fmt.Errorf("inbox: %w: %d", ErrNotFound, id)
	}
	return letters[0], nil
}

func (s *Store) load(ctx context.Context, filter Filter, page Page, withMessages bool) ([]DeadLetter, error) {
	limit, err := listing.Limit(page.Limit)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	found, err := store.Filter(filter).List(ctx, s.db, s.schema, page.After, limit, withMessages)
	if err != nil {
		return nil, fmt.Errorf("inbox: read dead letters: %w", err)
	}
	var letters []DeadLetter
	for _, letter := range found {
		letters = append(letters, DeadLetter(letter))
	}
	return letters, nil
}
