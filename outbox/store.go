package outbox

import (
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/store"
)

// Store reads and repairs the outbox of a schema. It is safe to use while writers
// and relays run, and needs neither. Package admin is built on it.
type Store = store.Store

// NewStore returns the store of a schema, millrace.DefaultSchema if it is empty.
func NewStore(pool *pgxpool.Pool, schema string) (*Store, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	parsed, err := parseSchema(schema)
	if err != nil {
		return nil, err
	}
	return store.New(pg.Pgx(pool), parsed), nil
}

// What a [Store] takes and returns. Each type's link leads to its fields and methods.
type (
	// Status is where the outbox stands.
	Status = store.Status
	// Leader is the relay that holds the lease.
	Leader = store.Leader
	// OpenWriter is a transaction that has added events and not yet ended.
	OpenWriter = store.OpenWriter

	// Search looks for events by id or key.
	Search = store.Search
	// Found is an event that a search has found.
	Found = store.Found
	// Reach says how far a search looked.
	Reach = store.Reach
	// State is where an event stands in the outbox.
	State = store.State

	// Parked is an event that the broker refused, one behind such an event, or one whose partition is down.
	Parked = store.Parked
	// ParkedFilter picks the parked events that match all of its fields that are set.
	ParkedFilter = store.ParkedFilter
	// ParkedSelection is the parked events that matched a filter at one time.
	ParkedSelection = store.ParkedSelection
	// Page is a part of the list of parked events.
	Page = store.Page

	// Resend picks the sent events that match all of its fields that are set.
	Resend = store.Resend
	// ResendSelection is the sent events that matched a [Resend] at one time.
	ResendSelection = store.ResendSelection

	// KeyLayout says how many of a topic's partitions take its keys.
	KeyLayout = store.KeyLayout
	// KeyMove is the argument of [Store.MoveKeys].
	KeyMove = store.KeyMove
)

// An event is delayed until it is due, and then pending until it is sent or parked.
const (
	StateDelayed = store.StateDelayed
	StatePending = store.StatePending
	StateParked  = store.StateParked
	StateSent    = store.StateSent
)

// HeaderResent is added to an event that is sent again, and holds the time of that.
const HeaderResent = store.HeaderResent

var (
	// ErrNotFound is wrapped by the error for a Seq that is not a parked event's.
	ErrNotFound = store.ErrNotFound
	// ErrInFlight is wrapped by the error for parked events that could not be discarded
	// because the relay's attempt to send them did not end.
	ErrInFlight = store.ErrInFlight
	// ErrResentMeanwhile is wrapped by the error of a resend that stopped because another had
	// copied some of its events since they were selected.
	ErrResentMeanwhile = store.ErrResentMeanwhile
)
