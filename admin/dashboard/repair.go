package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

// repair is a retry or a discard. A GET counts what matches and asks, and a POST does it.
type repair struct {
	// list is the view of what it repairs.
	list, noun string
	discard    bool
	// consequence is said before it is done, and after is said afterwards.
	consequence, after string
	match              func(a *admin.Admin, query url.Values, id int64, before time.Time) matches
}

// matches are the things that a request picks.
type matches struct {
	filter                url.Values
	count, retry, discard func(context.Context) (int, error)
}

var (
	retryParked = repair{
		"parked", "parked event", false, "The relay will try their keys now, each in order.",
		"A running relay tries each within a second.", matchParked,
	}
	discardParked = repair{
		"parked", "parked event", true, "A discarded event is never sent, and cannot be brought back. The events behind it go on.",
		"Later events go on.", matchParked,
	}
	retryDeadLetters = repair{
		"dead-letters", "dead letter", false, "Each gets a new set of attempts, and runs before the messages behind it.",
		"A running consumer takes it from here.", matchDeadLetters,
	}
	discardDeadLetters = repair{
		"dead-letters", "dead letter", true, "A discarded message is never handled, even if it is sent again, and cannot be brought back. The messages behind it go on.",
		"Later messages go on.", matchDeadLetters,
	}
)

func bind[F any](call func(context.Context, F) (int, error), filter F) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) { return call(ctx, filter) }
}

func matchParked(a *admin.Admin, query url.Values, id int64, before time.Time) matches {
	f, picked := parkedFilter(query)
	f.Seq, f.Before = id, before
	return matches{picked, bind(a.Outbox.CountParked, f), bind(a.Outbox.RetryParked, f), bind(a.Outbox.DiscardParked, f)}
}

func matchDeadLetters(a *admin.Admin, query url.Values, id int64, before time.Time) matches {
	f, picked := deadLetterFilter(query)
	f.ID, f.Before = id, before
	return matches{picked, bind(a.DeadLetters.Count, f), bind(a.DeadLetters.Retry, f), bind(a.DeadLetters.Discard, f)}
}

func (r repair) view() view { return view{r.list, r.confirm, r.apply} }

func (r repair) words() (verb, done, view string) {
	if r.discard {
		return "Discard", "Discarded", "discard-" + r.list
	}
	return "Retry", "Retrying", "retry-" + r.list
}

// confirmation is the page that asks.
type confirmation struct {
	Filter              url.Values
	Consequence, Button string
	Destroys, AskReason bool
	// Action is empty if there is nothing to do.
	Action, Back string
}

func (r repair) confirm(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	id, err := number(query, "id")
	if err != nil {
		return page{}, err
	}
	status, err := d.admin.Status(ctx)
	if err != nil {
		return page{}, err
	}
	m := r.match(d.admin, query, id, status.At)
	n, err := m.count(ctx)
	verb, _, view := r.words()
	c := confirmation{Filter: m.filter, Back: link(r.list, m.filter)}
	if id != 0 {
		c.Filter.Set("id", query.Get("id"))
	}
	if n == 0 {
		return page{"confirm", "No " + r.noun + " matches any more", false, c}, err
	}
	// The time keeps the repair to what was counted.
	c.Consequence, c.Button, c.Destroys, c.Action = r.consequence, verb, r.discard, link(view, c.Filter, "before", status.At.UnixMicro())
	return page{"confirm", fmt.Sprintf("%s %s?", verb, display.Count(n, r.noun)), false, c}, nil
}

func (r repair) apply(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
	id, err := number(form, "id")
	if err != nil {
		return nil, err
	}
	var before time.Time
	switch micros, err := number(form, "before"); {
	case err != nil:
		return nil, err
	case micros != 0:
		before = time.UnixMicro(micros)
	case id == 0:
		return nil, refusal{http.StatusBadRequest, "A repair of more than one " + r.noun + " must come from the page that counts them."}
	}
	m := r.match(d.admin, form, id, before)
	do := m.retry
	if r.discard {
		do = m.discard
	}
	n, err := do(ctx)
	if err != nil {
		return nil, fmt.Errorf("stopped after %s: %w", display.Count(n, r.noun), err)
	}
	next := m.filter
	next.Set("view", r.list)
	if event := form.Get("follow"); event != "" {
		next = url.Values{"view": {"search"}, "q": {event}}
	}
	_, _, view := r.words()
	next.Set("done", view)
	next.Set("n", strconv.Itoa(n))
	return next, nil
}

// notice says what the last request did. It is built from fixed words, so a link
// cannot put its own on the page.
func notice(query url.Values) string {
	n, err := strconv.Atoi(query.Get("n"))
	switch done := query.Get("done"); {
	case err != nil:
		return ""
	case n == 0:
		return "Nothing was changed: it had moved on meanwhile."
	case done == "resume-saga":
		return "Resumed. A running orchestrator takes it from here."
	case done == "abort-saga":
		return "Aborted. A running orchestrator undoes its steps."
	}
	for _, r := range []repair{retryParked, discardParked, retryDeadLetters, discardDeadLetters} {
		if _, done, view := r.words(); view == query.Get("done") {
			return fmt.Sprintf("%s %s. %s", done, display.Count(n, r.noun), r.after)
		}
	}
	return ""
}
