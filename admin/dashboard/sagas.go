package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/internal/display"
	"github.com/millrace-go/millrace/saga"
)

type sagaList struct {
	listing[saga.Info]
	Statuses []saga.Status
}

func showSagas(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	picked := pick(query, "status", "name")
	if picked.Has("status") {
		picked.Set("status", strings.ToLower(picked.Get("status")))
	}
	filter := saga.Filter{Status: saga.Status(picked.Get("status")), Name: picked.Get("name")}
	if filter.Status != "" && !slices.Contains(saga.Statuses(), filter.Status) {
		return page{}, refusal{http.StatusBadRequest, "Sagas have no such status."}
	}
	sagas := source[saga.Info]{
		rows: func(ctx context.Context, _ url.Values, after string, limit int) ([]saga.Info, error) {
			return d.admin.Sagas.List(ctx, filter, saga.Page{After: after, Limit: limit})
		},
		cursor: saga.Info.Cursor,
		total: func(ctx context.Context, _ url.Values) (string, error) {
			counts, err := d.admin.Sagas.Count(ctx, filter, maxWalk+1)
			var total int64
			var capped bool
			for _, n := range counts {
				total, capped = total+min(n, maxWalk), capped || n > maxWalk
			}
			return display.Capped(total, capped), err
		},
	}
	l, err := sagas.read(ctx, "sagas", picked, query)
	return page{"sagas", "Sagas", true, sagaList{l, saga.Statuses()}}, err
}

type timeline struct {
	saga.Info
	Progress []step
	// Fingerprint keeps the Resume button to the time that the saga is shown to be stuck.
	Fingerprint string
}

// step is one of a saga's steps, and the last thing that happened to it.
type step struct{ Name, State, Tone string }

func showSaga(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	info, stuck, err := getSaga(ctx, d, query)
	if err != nil {
		return page{}, err
	}
	t := timeline{Info: info, Fingerprint: stuck.Fingerprint()}
	for _, name := range info.Steps {
		s := step{name, "not reached", "idle"}
		for _, e := range info.History {
			if e.Step == name && e.Kind != saga.Ignored {
				s.State, s.Tone = string(e.Kind), t.Tone(e)
			}
		}
		t.Progress = append(t.Progress, s)
	}
	return page{"saga", "Saga " + info.ID, !info.Status.Finished(), t}, nil
}

// getSaga returns the saga that a query names, and a selection that has it if it is stuck.
func getSaga(ctx context.Context, d *Dashboard, query url.Values) (saga.Info, *saga.StuckSelection, error) {
	info, err := d.admin.Sagas.Get(ctx, query.Get("name"), query.Get("id"))
	if err != nil {
		return saga.Info{}, nil, err
	}
	stuck, err := d.admin.Sagas.SelectStuck(ctx, saga.Filter{Name: info.Name, ID: info.ID})
	return info, stuck, err
}

// Tone is the colour of an entry. Unlike an event, a command that is sent is not done with.
func (timeline) Tone(e saga.Entry) string {
	underWay := []saga.EntryKind{saga.Sent, saga.UndoSent, saga.CancelSent, saga.Awaiting, saga.Sleeping, saga.Signaled}
	if slices.Contains(underWay, e.Kind) || e.Kind == saga.Started && e.Step != "" {
		return "busy"
	}
	return tone(e.Kind)
}

func backToSaga(query url.Values, done string, changed int) url.Values {
	return url.Values{"view": {"saga"}, "name": {query.Get("name")}, "id": {query.Get("id")}, "done": {done}, "n": {strconv.Itoa(changed)}}
}

func resumeSaga(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
	_, stuck, err := getSaga(ctx, d, form)
	if err != nil {
		return nil, err
	}
	if differsFromShown(form, stuck.Fingerprint()) {
		return backToSaga(form, "resume-saga", 0), nil
	}
	resumed, err := stuck.Resume(ctx)
	return backToSaga(form, "resume-saga", resumed), err
}

func confirmAbort(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	info, err := d.admin.Sagas.Get(ctx, query.Get("name"), query.Get("id"))
	if err != nil {
		return page{}, err
	}
	which := url.Values{"name": {info.Name}, "id": {info.ID}}
	c := confirmation{Filter: which, Back: link("saga", which)}
	if !info.CanAbort {
		c.Consequence = "It has turned back already, or is past the point of no return. It is " + string(info.Status) + "."
		return page{"confirm", "This saga cannot be aborted", false, c}, nil
	}
	c.Consequence, c.Button, c.Destroys, c.AskReason, c.Action = display.AbortEffect, "Abort", true, true, link("abort-saga", which)
	return page{"confirm", "Abort this saga?", false, c}, nil
}

func abortSaga(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
	info, err := d.admin.Sagas.Get(ctx, form.Get("name"), form.Get("id"))
	if err != nil || !info.CanAbort {
		return backToSaga(form, "abort-saga", 0), err
	}
	reason := cmp.Or(strings.TrimSpace(form.Get("reason")), "aborted from the dashboard")
	err = d.admin.Sagas.Abort(ctx, info.Name, info.ID, reason)
	if errors.Is(err, saga.ErrTooLate) {
		return backToSaga(form, "abort-saga", 0), nil
	}
	return backToSaga(form, "abort-saga", 1), err
}

// notice says what has come of an abort so far, which only the saga's state can tell.
func (t timeline) notice(done string) notice {
	switch {
	case done != "abort-saga":
		return notice{}
	case t.Cause != "":
		return notice{"good", "Aborted. The saga has turned back."}
	case !t.CanAbort:
		return notice{"bad", "The abort came too late: the saga is past the point of no return, and its steps are not undone."}
	}
	return notice{"warn", "The abort has been asked for. " + display.AbortEffect}
}

// LastChange is when anything last happened to the saga.
func (t timeline) LastChange() time.Time {
	last := t.Since
	for _, e := range t.History {
		if at := t.StartedAt.Add(e.After); at.After(last) {
			last = at
		}
	}
	return last
}
