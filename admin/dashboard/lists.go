package dashboard

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/outbox"
)

// numbered returns the source of a list whose cursors are numbers. Its filter is made from parameters by parse.
func numbered[T interface{ Cursor() int64 }, F any](
	parse func(url.Values) F,
	list func(context.Context, F, millrace.Page[int64]) ([]T, error),
	count func(context.Context, F) (int, error),
) source[T] {
	return source[T]{
		rows: func(ctx context.Context, filter url.Values, after string, limit int) ([]T, error) {
			n, err := strconv.ParseInt(cmp.Or(after, "0"), 10, 64)
			if err != nil {
				return nil, err
			}
			return list(ctx, parse(filter), millrace.Page[int64]{After: n, Limit: limit})
		},
		cursor: func(row T) string { return strconv.FormatInt(row.Cursor(), 10) },
		total: func(ctx context.Context, filter url.Values) (string, error) {
			n, err := count(ctx, parse(filter))
			return display.Number(n), err
		},
	}
}

func parkedParameters(query url.Values) url.Values { return pick(query, "topic", "key", "error") }

func parkedFilter(f url.Values) outbox.ParkedFilter {
	return outbox.ParkedFilter{Topic: f.Get("topic"), Key: f.Get("key"), Error: f.Get("error")}
}

func showParked(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	events := numbered(parkedFilter, d.admin.Outbox.ListParked, d.admin.Outbox.CountParked)
	l, err := events.read(ctx, "parked", parkedParameters(query), query)
	return page{"parked", "Parked events", true, l}, err
}

func showParkedEvent(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	seq, err := number(query, "id")
	if err != nil {
		return page{}, err
	}
	event, err := d.admin.Outbox.GetParked(ctx, seq)
	return page{"parked-event", "Parked event " + query.Get("id"), true, event}, err
}

func deadLetterParameters(query url.Values) url.Values {
	return pick(query, "consumer", "handler", "topic", "key", "error")
}

func deadLetterFilter(f url.Values) inbox.Filter {
	return inbox.Filter{Consumer: f.Get("consumer"), Handler: f.Get("handler"), Topic: f.Get("topic"), Key: f.Get("key"), Error: f.Get("error")}
}

func showDeadLetters(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	letters := numbered(deadLetterFilter, d.admin.DeadLetters.List, d.admin.DeadLetters.Count)
	l, err := letters.read(ctx, "dead-letters", deadLetterParameters(query), query)
	return page{"dead-letters", "Dead letters", true, l}, err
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
	return page{"dead-letter", "Dead letter " + query.Get("id"), true, shownDeadLetter{letter, selected.Fingerprint()}}, nil
}

func showStored(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	consumer := func(filter url.Values) string { return filter.Get("consumer") }
	l, err := numbered(consumer, d.admin.ListStored, d.admin.CountStored).read(ctx, "stored", pick(query, "consumer"), query)
	return page{"stored", "Stored messages", true, l}, err
}

type storedMessage struct {
	admin.Stored
	Message *message.Message
}

func showStoredMessage(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	id, err := number(query, "id")
	if err != nil {
		return page{}, err
	}
	stored, msg, err := d.admin.GetStored(ctx, query.Get("event"), id)
	return page{"stored-message", "Message " + query.Get("id"), true, storedMessage{stored, msg}}, err
}

// storedLink returns the address of a stored message's page.
func storedLink(m admin.Stored) string {
	if m.Dead {
		return link("dead-letter", "id", m.ID)
	}
	return link("stored-message", "id", m.ID, "event", m.EventID)
}

// backToList returns the address of the list from which a row was opened, which is in the parameter "list".
func backToList(view string, query url.Values) string { return link(view, listPlace(query)) }

func listPlace(query url.Values) url.Values {
	place, _ := url.ParseQuery(query.Get("list")) // a damaged part only makes the list that is shown longer
	return pick(place, "consumer", "handler", "topic", "key", "error", "after")
}
