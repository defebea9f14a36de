package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace-go/millrace/saga"
)

type sagaList struct {
	listing[saga.Info]
	Statuses []saga.Status
}

func showSagas(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	picked := pick(query, "status", "name")
	filter := saga.Filter{Status: saga.Status(strings.ToLower(picked.Get("status"))), Name: picked.Get("name")}
	if filter.Status != "" && !slices.Contains(saga.Statuses(), filter.Status) {
		return page{}, refusal{http.StatusBadRequest, "Sagas have no such status."}
	}
	sagas, err := d.admin.Sagas.List(ctx, filter, saga.Page{After: query.Get("after"), Limit: pageSize + 1})
	return page{"sagas", "Sagas", false, sagaList{newListing(sagas, picked), saga.Statuses()}}, err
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
	which := url.Values{"name": {info.Name}, "id": {info.ID}}
	return page{"confirm", "Abort this saga?", false, confirmation{
		Filter: which, Consequence: "Its steps will be undone, and it cannot go forward again.",
		Button: "Abort", Destroys: true, AskReason: true, Action: link("abort-saga", which), Back: link("saga", which),
	}}, err
}

func abortSaga(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
	reason := cmp.Or(strings.TrimSpace(form.Get("reason")), "aborted from the dashboard")
	return backToSaga(form, "abort-saga", 1), d.admin.Sagas.Abort(ctx, form.Get("name"), form.Get("id"), reason)
}
