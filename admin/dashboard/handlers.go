package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/internal/display"
)

// handlerNotices are shown after a change to a handler, by the name of its view.
var handlerNotices = map[string]string{
	"pause-handler":  "Paused. Messages that are running will finish.",
	"resume-handler": "Resumed. Running instances go on within 2 seconds.",
	"limit-handler":  "The limits are set. Running instances follow within 2 seconds.",
	"replay-handler": "The replay has been asked for. The handler's instances carry it out.",
	"forget-handler": "Forgotten. Its claims stay until they expire.",
}

func handlerRef(query url.Values) admin.HandlerRef {
	return admin.HandlerRef{Consumer: query.Get("consumer"), Name: query.Get("handler")}
}

func handlerParameters(ref admin.HandlerRef) url.Values {
	return url.Values{"consumer": {ref.Consumer}, "handler": {ref.Name}}
}

func showHandlers(ctx context.Context, d *Dashboard, _ url.Values) (page, error) {
	handlers, err := d.admin.Handlers(ctx)
	return page{"handlers", "Handlers", true, handlers}, err
}

func showHandler(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	h, err := d.admin.Handler(ctx, handlerRef(query))
	return page{"handler", "Handler " + h.Name, true, h}, err
}

// showSteering has the forms, on a page that is not refreshed while someone types.
func showSteering(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	h, err := d.admin.Handler(ctx, handlerRef(query))
	return page{"steer-handler", "Limit or replay " + h.Name, false, h}, err
}

// steering returns the view that makes a change to a handler, and then shows it.
func steering(get func(context.Context, *Dashboard, url.Values) (page, error), change func(context.Context, *admin.Admin, admin.HandlerRef, url.Values) error) view {
	return view{"handlers", get, func(ctx context.Context, d *Dashboard, form url.Values) (url.Values, error) {
		ref, done := handlerRef(form), form.Get("view")
		next := handlerParameters(ref)
		next.Set("view", "handler")
		if done == "forget-handler" {
			next = url.Values{"view": {"handlers"}}
		}
		next.Set("done", done)
		next.Set("n", "1")
		return next, change(ctx, d.admin, ref, form)
	}}
}

func pauseHandler(ctx context.Context, a *admin.Admin, ref admin.HandlerRef, _ url.Values) error {
	return a.Pause(ctx, ref)
}

func resumeHandler(ctx context.Context, a *admin.Admin, ref admin.HandlerRef, _ url.Values) error {
	return a.Resume(ctx, ref)
}

func forgetHandler(ctx context.Context, a *admin.Admin, ref admin.HandlerRef, _ url.Values) error {
	return a.Forget(ctx, ref)
}

func limitHandler(ctx context.Context, a *admin.Admin, ref admin.HandlerRef, form url.Values) error {
	rate, rateErr := strconv.ParseFloat(cmp.Or(strings.TrimSpace(form.Get("rate")), "0"), 64)
	concurrency, concurrencyErr := strconv.ParseUint(cmp.Or(strings.TrimSpace(form.Get("concurrency")), "0"), 10, 16)
	if rateErr != nil || concurrencyErr != nil {
		return refusal{http.StatusBadRequest, "The rate must be a number, and the concurrency a whole number up to 65,535. Leave one empty for no limit."}
	}
	if err := a.SetRateLimit(ctx, ref, rate); err != nil {
		return err
	}
	return a.SetConcurrencyLimit(ctx, ref, int(concurrency))
}

// replaySince reads a time in UTC, as a browser's field gives it. It is zero if there is none.
func replaySince(query url.Values) (time.Time, error) {
	text := strings.TrimSpace(query.Get("since"))
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{"2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		since, err := time.Parse(layout, text)
		if err == nil && !since.IsZero() {
			return since, nil
		}
	}
	return time.Time{}, refusal{http.StatusBadRequest, "The time must be like 2027-01-31T09:00, in UTC."}
}

func confirmReplay(ctx context.Context, d *Dashboard, query url.Values) (page, error) {
	since, err := replaySince(query)
	if err != nil {
		return page{}, err
	}
	ref := handlerRef(query)
	if err := d.admin.CheckReplay(ctx, ref, since); err != nil {
		return page{}, err
	}
	title := "Replay this handler from the start of its topic?"
	if !since.IsZero() {
		title = "Replay this handler from " + display.Time(since) + "?"
	}
	h, err := d.admin.Handler(ctx, ref)
	which := handlerParameters(ref)
	return page{"confirm", title, false, confirmation{
		Filter: which, Consequence: admin.ReplayEffects, Button: "Replay", Destroys: true,
		Action: link("replay-handler", which, "since", query.Get("since"), "shown", replayShown(h)), Back: link("handler", which),
	}}, err
}

// replayShown tells a form that is sent twice, which would replay twice, from a new one.
func replayShown(h admin.Handler) string { return strconv.FormatInt(h.LastReplay.UnixMicro(), 10) }

func replayHandler(ctx context.Context, a *admin.Admin, ref admin.HandlerRef, form url.Values) error {
	since, err := replaySince(form)
	if err != nil {
		return err
	}
	h, err := a.Handler(ctx, ref)
	if err != nil {
		return err
	}
	if form.Get("shown") != replayShown(h) {
		return refusal{http.StatusConflict, "A replay must come from the page that asks, and no other may have been started since. Nothing was changed."}
	}
	return a.Replay(ctx, ref, since)
}
