package dashboard

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

const pageSize = 50

type overview struct {
	admin.Status
	Charts                   []chart
	DeadLetters, Stuck       int64
	DeadCapped, StuckCapped  bool
	ConsumersWithDeadLetters int
}

// Link returns the page on which a finding is mended, if there is one.
func (overview) Link(f admin.Finding) string {
	return map[string]string{
		"parked":          link("parked"),
		"dead-letters":    link("dead-letters", "consumer", f.Subject),
		"handler-gone":    link("handlers"),
		"handler-paused":  link("handlers"),
		"handler-behind":  link("handlers"),
		"handler-failing": link("handlers"),
		"stuck-sagas":     link("sagas", "status", saga.Stuck),
		"waiting-sagas":   link("sagas", "status", saga.Waiting),
	}[f.Check]
}

func showOverview(ctx context.Context, d *Dashboard, _ url.Values) (page, error) {
	status, err := d.admin.Status(ctx)
	if err != nil {
		return page{}, err
	}
	o := overview{Status: status, Charts: d.history.charts(d.history.add(status))}
	for _, c := range status.Consumers {
		if c.DeadLetters > 0 {
			o.DeadLetters, o.DeadCapped = o.DeadLetters+c.DeadLetters, o.DeadCapped || c.DeadLettersCapped
			o.ConsumersWithDeadLetters++
		}
	}
	for _, c := range status.Sagas {
		if c.Status == saga.Stuck {
			o.Stuck, o.StuckCapped = c.Count, c.Capped
		}
	}
	return page{"overview", "Overview", true, o}, nil
}

func showSearch(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	before, err := number(query, "from")
	if err != nil || strings.TrimSpace(query.Get("q")) == "" {
		return page{template: "search", Title: "Search"}, err
	}
	trail, err := d.admin.Find(ctx, admin.Query{Text: query.Get("q"), Before: before})
	// A search reads many rows, so the page refreshes only if something on it is about to change.
	moving := slices.ContainsFunc(trail.Events, func(e outbox.Found) bool { return e.State == outbox.StatePending || e.State == outbox.StateParked }) ||
		slices.ContainsFunc(trail.Stored, func(m admin.Stored) bool { return !m.Dead })
	return page{"search", "Search", moving, &trail}, err
}

// listing is a page of a list.
type listing[T any] struct {
	Rows []T
	// Filter is the parameters that picked them.
	Filter url.Values
	More   bool
	Last   T
}

// newListing takes one row more than a page, if there is one.
func newListing[T any](rows []T, filter url.Values) listing[T] {
	l := listing[T]{Rows: rows[:min(len(rows), pageSize)], Filter: filter, More: len(rows) > pageSize}
	if l.More {
		l.Last = rows[pageSize-1]
	}
	return l
}

// pick returns those of the named parameters that have a value.
func pick(query url.Values, names ...string) url.Values {
	picked := url.Values{}
	for _, name := range names {
		value := query.Get(name)
		if name != "key" && name != "handler" { // space can be a part of these
			value = strings.TrimSpace(value)
		}
		if value != "" {
			picked.Set(name, value)
		}
	}
	return picked
}

func parkedParameters(query url.Values) url.Values { return pick(query, "topic", "key", "error") }

func parkedFilter(f url.Values) outbox.ParkedFilter {
	return outbox.ParkedFilter{Topic: f.Get("topic"), Key: f.Get("key"), Error: f.Get("error")}
}

func showParked(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	after, err := number(query, "after")
	if err != nil {
		return page{}, err
	}
	picked := parkedParameters(query)
	events, err := d.admin.Outbox.ListParked(ctx, parkedFilter(picked), outbox.Page{After: after, Limit: pageSize + 1})
	return page{"parked", "Parked events", false, newListing(events, picked)}, err
}

func showParkedEvent(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	seq, err := number(query, "id")
	if err != nil {
		return page{}, err
	}
	event, err := d.admin.Outbox.GetParked(ctx, seq)
	return page{"parked-event", "Parked event " + query.Get("id"), false, event}, err
}

func deadLetterParameters(query url.Values) url.Values {
	return pick(query, "consumer", "handler", "topic", "key", "error")
}

func deadLetterFilter(f url.Values) inbox.Filter {
	return inbox.Filter{Consumer: f.Get("consumer"), Handler: f.Get("handler"), Topic: f.Get("topic"), Key: f.Get("key"), Error: f.Get("error")}
}

func showDeadLetters(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	after, err := number(query, "after")
	if err != nil {
		return page{}, err
	}
	picked := deadLetterParameters(query)
	letters, err := d.admin.DeadLetters.List(ctx, deadLetterFilter(picked), inbox.Page{After: after, Limit: pageSize + 1})
	return page{"dead-letters", "Dead letters", false, newListing(letters, picked)}, err
}

type shownDeadLetter struct {
	inbox.DeadLetter
	Fingerprint string
}

func showDeadLetter(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	id, err := number(query, "id")
	if err != nil {
		return page{}, err
	}
	letter, err := d.admin.DeadLetters.Get(ctx, id)
	if err != nil {
		return page{}, err
	}
	// Before leaves the selection empty if the message has died again since it was read.
	selected, err := d.admin.DeadLetters.Select(ctx, inbox.Filter{ID: id, Before: letter.FailedAt.Add(time.Microsecond)})
	if err != nil {
		return page{}, err
	}
	return page{"dead-letter", "Dead letter " + query.Get("id"), false, shownDeadLetter{letter, selected.Fingerprint()}}, nil
}
