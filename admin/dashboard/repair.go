package dashboard

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/outbox"
)

// repair is a retry or a discard. A GET selects what matches and asks, with the selection's fingerprint in
// the form's address. The POST selects again, and goes ahead only if the fingerprint is the same.
// Nothing is kept between the two, so they may reach different processes.
type repair struct {
	// list is the view of what it repairs.
	list, noun string
	discard    bool
	// consequence is said before it is done, and after is said afterwards.
	consequence, after string
	// filter returns the parameters of a query that pick rows of the list.
	filter func(url.Values) url.Values
	choose func(ctx context.Context, d *Dashboard, filter url.Values, id int64, before time.Time) (selection, []subject, error)
}

// subject is one of the first few of a selection, which the question and the log name.
type subject struct{ EventID, Topic, Key, Error string }

const maxSubjects = 3

// selection is parked events or dead letters.
type selection interface {
	Len() int
	Fingerprint() string
	Retry(context.Context) (int, error)
	Discard(context.Context) (int, error)
}

var (
	retryParked = repair{
		"parked", "parked event", false, "The relay will try their keys now, each in order.",
		"A running relay tries each within a second.", parkedParameters, selectParked,
	}
	discardParked = repair{
		"parked", "parked event", true, "A discarded event is never sent, and cannot be brought back. The events behind it go on.",
		"Later events go on.", parkedParameters, selectParked,
	}
	retryDeadLetters = repair{
		"dead-letters", "dead letter", false, "Each gets a new set of attempts, and runs before the messages behind it.",
		"A running consumer takes it from here.", deadLetterParameters, selectDeadLetters,
	}
	discardDeadLetters = repair{
		"dead-letters", "dead letter", true, "A discarded message is never handled, even if it is sent again, and cannot be brought back. The messages behind it go on.",
		"Later messages go on.", deadLetterParameters, selectDeadLetters,
	}
)

func selectParked(ctx context.Context, d *Dashboard, filter url.Values, id int64, before time.Time) (selection, []subject, error) {
	f := parkedFilter(filter)
	f.Seq, f.Before = id, before
	selected, err := d.admin.Outbox.SelectParked(ctx, f)
	if err != nil {
		return nil, nil, err
	}
	selected.By = d.user
	events, err := d.admin.Outbox.ListParked(ctx, f, outbox.Page{Limit: maxSubjects})
	var subjects []subject
	for _, e := range events {
		subjects = append(subjects, subject{e.EventID, e.Topic, e.Key, e.Error})
	}
	return selected, subjects, err
}

func selectDeadLetters(ctx context.Context, d *Dashboard, filter url.Values, id int64, before time.Time) (selection, []subject, error) {
	f := deadLetterFilter(filter)
	f.ID, f.Before = id, before
	selected, err := d.admin.DeadLetters.Select(ctx, f)
	if err != nil {
		return nil, nil, err
	}
	selected.By = d.user
	letters, err := d.admin.DeadLetters.List(ctx, f, inbox.Page{Limit: maxSubjects})
	var subjects []subject
	for _, l := range letters {
		subjects = append(subjects, subject{l.EventID, l.Topic, l.Key, l.Error})
	}
	return selected, subjects, err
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
	Filter url.Values
	// Subjects are the first of what is to be repaired, and Unnamed counts the rest.
	Subjects            []subject
	Unnamed             int64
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
	filter := r.filter(query)
	selected, subjects, err := r.choose(ctx, d, filter, id, status.At)
	if err != nil {
		return page{}, err
	}
	c := confirmation{Filter: filter, Subjects: subjects, Unnamed: int64(max(selected.Len()-len(subjects), 0))}
	c.Back = link(r.list, filter, listPlace(query))
	if id != 0 {
		c.Filter.Set("id", query.Get("id"))
	}
	if selected.Len() == 0 {
		return page{"confirm", "No " + r.noun + " matches any more", false, c}, nil
	}
	verb, _, view := r.words()
	c.Consequence, c.Button, c.Destroys = r.consequence, verb, r.discard
	// The time leaves out later arrivals, which would otherwise change the fingerprint.
	c.Action = link(view, c.Filter, "before", status.At.UnixMicro(), "shown", selected.Fingerprint(), "list", query.Get("list"))
	return page{"confirm", fmt.Sprintf("%s %s?", verb, display.Count(selected.Len(), r.noun)), false, c}, nil
}

func (r repair) apply(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
	id, err := number(form, "id")
	if err != nil {
		return nil, err
	}
	micros, err := number(form, "before")
	if err != nil {
		return nil, err
	}
	if id == 0 && (micros == 0 || !form.Has("shown")) {
		return nil, refusal{http.StatusBadRequest, "A repair of more than one " + r.noun + " must come from the page that counts them."}
	}
	var before time.Time
	if micros != 0 {
		before = time.UnixMicro(micros)
	}
	next := r.filter(form)
	selected, subjects, err := r.choose(ctx, d, next, id, before)
	if err != nil {
		return nil, err
	}
	_, _, view := r.words()
	next.Set("done", view)
	if differsFromShown(form, selected.Fingerprint()) {
		// Ask again, about what matches now.
		next.Set("view", view)
		next.Set("n", "0")
		maps.Copy(next, pick(form, "list"))
		if id != 0 {
			next.Set("id", form.Get("id"))
		}
		return next, nil
	}
	do := selected.Retry
	if r.discard {
		do = selected.Discard
	}
	var events []string
	for _, s := range subjects {
		events = append(events, s.EventID)
	}
	d.log = d.log.With("events", events)
	n, err := do(ctx)
	if err != nil {
		return nil, fmt.Errorf("stopped after %s: %w", display.Count(n, r.noun), err)
	}
	next.Set("view", r.list)
	maps.Copy(next, listPlace(form))
	if event := form.Get("follow"); event != "" && form.Get("list") == "" {
		next = url.Values{"view": {"search"}, "q": {event}, "done": {view}}
	}
	next.Set("n", strconv.Itoa(n))
	return next, nil
}

// differsFromShown reports whether the form comes from a page that showed another selection.
func differsFromShown(form url.Values, fingerprint string) bool {
	return form.Has("shown") && form.Get("shown") != fingerprint
}

// notice is a line above a page.
type notice struct{ Tone, Text string }

// notices say what the last request did. A page's data may know better, or have more to say.
func notices(query url.Values, p page) (all []notice) {
	if text := resultText(query); text != "" {
		all = []notice{{"good", text}}
	}
	done := query.Get("done")
	if query.Get("n") == "0" {
		all[0].Tone, done = "warn", ""
	}
	if data, ok := p.Data.(interface{ notice(done string) notice }); ok {
		all = append(all, data.notice(done))
	}
	return slices.DeleteFunc(all, func(n notice) bool { return n.Text == "" })
}

// resultText is built from fixed words, so a link cannot put its own on the page.
func resultText(query url.Values) string {
	n, err := strconv.Atoi(query.Get("n"))
	switch done := query.Get("done"); {
	case err != nil:
		return ""
	case n == 0:
		return "Nothing was changed: things had moved on since you were shown them."
	case handlerNotices[done] != "":
		return handlerNotices[done]
	case done == "resume-saga":
		return "Resumed. A running orchestrator takes it from here."
	}
	for _, r := range []repair{retryParked, discardParked, retryDeadLetters, discardDeadLetters} {
		if _, done, view := r.words(); view == query.Get("done") {
			return fmt.Sprintf("%s %s. %s", done, display.Count(n, r.noun), r.after)
		}
	}
	return ""
}
