package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Query is a search by event id, key or saga id.
type Query struct {
	// Text matches whole, as it is or without the space around it.
	Text string
	// Depth is how many of the log's events to read, newest first, in steps of
	// 100,000. Zero is one step. The search stops early once it has found 50.
	Depth int64
	// Before is the Reach.Next of an earlier search, to go on from there.
	Before int64
	// Progress, if set, is called after each step.
	Progress func(outbox.Reach)
}

// Trail is what a schema knows of an id or a key.
type Trail struct {
	// Events are in the outbox, newest first.
	Events []outbox.Found `json:"events"`
	// Stored are in the inbox, oldest first.
	Stored []Stored `json:"stored"`
	// Handled are the claims on the id, and on those of Events.
	Handled []Handled   `json:"handled"`
	Sagas   []saga.Info `json:"sagas"`
	// Reach says how far the search looked. Its Partial covers the inbox too.
	Reach outbox.Reach `json:"reach"`
}

// Stored is a message in the inbox.
type Stored struct {
	// ID is the inbox's own number for it, which inbox.Store takes.
	ID       int64     `json:"id"`
	Consumer string    `json:"consumer"`
	Handler  string    `json:"handler"`
	Topic    string    `json:"topic"`
	Key      string    `json:"key"`
	EventID  string    `json:"event_id"`
	Attempts int       `json:"attempts"`
	Error    string    `json:"error,omitempty"`
	StoredAt time.Time `json:"stored_at"`
	Dead     bool      `json:"dead"`
	// Behind is the ID of the message that holds it back, if one does.
	Behind int64 `json:"behind,omitempty"`
}

// State is where it stands, in words.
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

// Handled says that a handler is done with an event: it had its effect, or it was a
// dead letter and was discarded.
type Handled struct {
	Consumer string    `json:"consumer"`
	Handler  string    `json:"handler"`
	EventID  string    `json:"event_id"`
	At       time.Time `json:"at"`
}

// Empty reports that nothing was found.
func (t Trail) Empty() bool { return len(t.Events)+len(t.Stored)+len(t.Handled)+len(t.Sagas) == 0 }

const enoughEvents = 50

// Find shows where an event, or the events of a key, stand. An event whose time is
// known, from a UUIDv7 id or from a consumer's record of it, is as a rule found
// however far back it is.
func (a *Admin) Find(ctx context.Context, q Query) (Trail, error) {
	trimmed := strings.TrimSpace(q.Text)
	if trimmed == "" {
		return Trail{}, errors.New("admin: give an event id, a key or a saga's id to find")
	}
	search := outbox.Search{Terms: []string{q.Text, trimmed}, Before: q.Before}
	if id, err := uuid.Parse(trimmed); err == nil {
		search.Terms = append(search.Terms, id.String())
		if id.Version() == 7 {
			search.Near = time.Unix(id.Time().UnixTime())
		}
	}
	search.Terms = slices.Compact(search.Terms)
	t := Trail{Events: []outbox.Found{}, Stored: []Stored{}, Handled: []Handled{}}

	noteTime := func(id string, at *time.Time) {
		if at != nil && slices.Contains(search.Terms, id) {
			search.Near = *at
		}
	}
	handled := func(c store.Claim) {
		t.Handled = append(t.Handled, Handled{c.Consumer, c.Handler, c.EventID, c.At})
		noteTime(c.EventID, c.EventTime)
	}
	b := a.schema.Snapshot()
	store.FindClaims(b, search.Terms, handled)
	store.FindStored(b, search.Terms, &t.Reach.Partial, func(m store.Match) {
		s := Stored{m.Seq, m.Consumer, m.Handler, m.Topic, m.Key, m.EventID, m.Attempts, m.Error, m.StoredAt, m.DueAt == nil, m.First}
		if s.Behind == s.ID {
			s.Behind = 0
		}
		t.Stored = append(t.Stored, s)
		noteTime(m.EventID, m.EventTime)
	})
	if err := b.Commit(ctx, a.db); err != nil {
		return Trail{}, fmt.Errorf("admin: search the consumers: %w", err)
	}
	if err := a.findEvents(ctx, q, search, &t); err != nil {
		return Trail{}, err
	}

	var others []string
	for _, e := range t.Events {
		if !slices.Contains(search.Terms, e.EventID) {
			others = append(others, e.EventID)
		}
	}
	b = a.schema.Snapshot()
	store.FindClaims(b, others, handled)
	if err := b.Commit(ctx, a.db); err != nil {
		return Trail{}, fmt.Errorf("admin: search the consumers: %w", err)
	}
	sagas, err := a.Sagas.List(ctx, saga.Filter{ID: trimmed}, saga.Page{})
	t.Sagas = append([]saga.Info{}, sagas...)
	return t, err
}

func (a *Admin) findEvents(ctx context.Context, q Query, search outbox.Search, t *Trail) error {
	for {
		events, reach, err := a.Outbox.Find(ctx, search)
		if err != nil {
			return err
		}
		for _, e := range events {
			if e.Seq == 0 || !slices.ContainsFunc(t.Events, func(f outbox.Found) bool { return f.Seq == e.Seq }) {
				t.Events = append(t.Events, e)
			}
		}
		t.Reach = outbox.Reach{
			Events: t.Reach.Events + reach.Events, BackTo: cmp.Or(reach.BackTo, t.Reach.BackTo),
			Next: reach.Next, Partial: t.Reach.Partial || reach.Partial,
		}
		if q.Progress != nil {
			q.Progress(t.Reach)
		}
		if reach.Next == 0 || t.Reach.Events >= q.Depth || len(t.Events) >= enoughEvents {
			return nil
		}
		search.Before, search.Near = reach.Next, time.Time{}
	}
}
