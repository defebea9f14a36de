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

	"github.com/millrace-go/millrace/internal/discards"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
	"github.com/millrace-go/millrace/internal/wire"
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

// Trail is the result of a search: all that one schema holds for an event id, a key or a saga id.
type Trail struct {
	// Events are in the outbox, newest first.
	Events []outbox.Found `json:"events"`
	// Stored are in the inbox, oldest first.
	Stored []Stored `json:"stored"`
	// Handled are the claims on the id, and on those of the events that were found.
	Handled []Handled `json:"handled"`
	// Discarded are newest first.
	Discarded []Discarded `json:"discarded"`
	Sagas     []saga.Info `json:"sagas"`
	// Reach says how far the search looked. Its Partial covers the inbox and discards too.
	Reach outbox.Reach `json:"reach"`
}

// Handled says that an event has had its effect on a handler.
type Handled struct {
	Consumer string    `json:"consumer"`
	Handler  string    `json:"handler"`
	EventID  string    `json:"event_id"`
	At       time.Time `json:"at"`
}

// Discarded is a dead letter or a parked event that someone has discarded.
type Discarded struct {
	// Consumer and Handler are empty for a parked event.
	Consumer string `json:"consumer,omitempty"`
	Handler  string `json:"handler,omitempty"`
	Topic    string `json:"topic"`
	Key      string `json:"key"`
	EventID  string `json:"event_id"`
	// Error is the start of its last error.
	Error string    `json:"error,omitempty"`
	By    string    `json:"by"`
	At    time.Time `json:"at"`
}

// Empty reports that nothing was found.
func (t Trail) Empty() bool {
	return len(t.Events)+len(t.Stored)+len(t.Handled)+len(t.Discarded)+len(t.Sagas) == 0
}

const enoughEvents = 50

// Find shows where an event, the events of a key, or a saga and its commands stand. An event
// whose time is known, from a UUIDv7 id or from a consumer's record of it, is as a rule found
// however far back it is.
func (a *Admin) Find(ctx context.Context, q Query) (Trail, error) {
	trails, err := FindAcross(ctx, q, a)
	if err != nil {
		return Trail{}, err
	}
	return trails[0], nil
}

// FindAcross is [Admin.Find] in several schemas, with a trail for each. It shows who has handled
// an event in one schema that was written in another. The query's Before is for the first schema.
func FindAcross(ctx context.Context, q Query, schemas ...*Admin) ([]Trail, error) {
	search, err := newSearch(q.Text)
	if err != nil {
		return nil, err
	}
	trails := make([]Trail, len(schemas))
	for i, a := range schemas {
		trails[i] = Trail{Events: []outbox.Found{}, Stored: []Stored{}, Handled: []Handled{}, Discarded: []Discarded{}, Sagas: []saga.Info{}}
		if err := a.findStored(ctx, &search, &trails[i]); err != nil {
			return nil, a.inSchema(err)
		}
	}
	ids := slices.Clone(search.Terms)
	search.Before = q.Before
	for i, a := range schemas {
		if err := a.findEvents(ctx, q, search, &trails[i]); err != nil {
			return nil, a.inSchema(err)
		}
		search.Before = 0
		for _, e := range trails[i].Events {
			ids = append(ids, e.EventID)
		}
		for _, m := range trails[i].Stored {
			ids = append(ids, m.EventID)
		}
	}
	for i, a := range schemas {
		if err := a.findOutcomes(ctx, search, ids, &trails[i]); err != nil {
			return nil, a.inSchema(err)
		}
		if err := a.findSagas(ctx, search.Terms, &trails[i]); err != nil {
			return nil, a.inSchema(err)
		}
	}
	return trails, nil
}

// inSchema says which of several schemas an error came from.
func (a *Admin) inSchema(err error) error { return fmt.Errorf("schema %s: %w", a.schema, err) }

// newSearch looks for the text as it is, without the space around it, and as a UUID is usually written.
func newSearch(text string) (outbox.Search, error) {
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return outbox.Search{}, errors.New("admin: give an event id, a key or a saga's id to find")
	}
	search := outbox.Search{Terms: []string{text, trimmed}}
	if id, err := uuid.Parse(trimmed); err == nil {
		search.Terms = append(search.Terms, id.String())
		if id.Version() == 7 {
			search.Near = time.Unix(id.Time().UnixTime())
		}
	}
	search.Terms = slices.Compact(search.Terms)
	for _, term := range search.Terms {
		search.KeyPrefixes = append(search.KeyPrefixes, wire.CommandKeyPrefixes(pg.Text(term))...)
	}
	return search, nil
}

// findStored also tells the search when the event was added, if a consumer knows.
func (a *Admin) findStored(ctx context.Context, search *outbox.Search, t *Trail) error {
	noteTime := func(id string, at *time.Time) {
		if at != nil && slices.Contains(search.Terms, id) {
			search.Near = *at
		}
	}
	b := a.schema.Snapshot()
	store.FindClaims(b, search.Terms, func(c store.Claim) { noteTime(c.EventID, c.EventTime) })
	store.FindStored(b, search.Terms, search.KeyPrefixes, &t.Reach.Partial, func(m store.Match) {
		t.Stored = append(t.Stored, newStored(m))
		noteTime(m.EventID, m.EventTime)
	})
	if err := b.Commit(ctx, a.db); err != nil {
		return fmt.Errorf("admin: search the consumers: %w", err)
	}
	return nil
}

// findOutcomes finds who has handled or discarded the events.
func (a *Admin) findOutcomes(ctx context.Context, search outbox.Search, ids []string, t *Trail) error {
	var storedIDs, keys []string
	for _, id := range ids {
		storedIDs = append(storedIDs, pg.Name(id), pg.Text(id))
	}
	for _, term := range search.Terms {
		keys = append(keys, store.KeyText(term))
	}
	// Claims are read first, so that the claim of a discard is never seen without its record.
	b := a.schema.Snapshot()
	store.FindClaims(b, ids, func(c store.Claim) { t.Handled = append(t.Handled, Handled{c.Consumer, c.Handler, c.EventID, c.At}) })
	discards.Find(b, storedIDs, keys, search.KeyPrefixes, func(d discards.Discard) { t.Discarded = append(t.Discarded, Discarded(d)) })
	if err := b.Commit(ctx, a.db); err != nil {
		return fmt.Errorf("admin: search the consumers: %w", err)
	}
	t.Reach.Partial = t.Reach.Partial || len(t.Discarded) >= discards.MaxFound
	// A discard leaves a claim, so that a repeat is dropped, but the event has had no effect.
	t.Handled = slices.DeleteFunc(t.Handled, func(h Handled) bool {
		return slices.ContainsFunc(t.Discarded, func(d Discarded) bool {
			return d.EventID == h.EventID && d.Consumer == h.Consumer && d.At.Equal(h.At)
		})
	})
	return nil
}

func (a *Admin) findSagas(ctx context.Context, terms []string, t *Trail) error {
	for _, id := range terms {
		if id != strings.TrimSpace(id) { // no saga's id has space around it, and the trimmed term follows
			continue
		}
		sagas, err := a.Sagas.List(ctx, saga.Filter{ID: id}, saga.Page{})
		if err != nil {
			return err
		}
		t.Sagas = append(t.Sagas, sagas...)
	}
	return nil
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
