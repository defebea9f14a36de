package dashboard

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	// sendingParameter is random for each showing of a page, so it tells a double click from two people.
	sendingParameter = "once"
	// An answer is given again to a repeat of its form for this long.
	repeatWindow = 10 * time.Second
	// maxChangeTime bounds a change, which outlives its request.
	maxChangeTime = 10 * time.Minute
)

// answers has the changes that are under way or just made, by their forms.
type answers struct{ byForm sync.Map }

// once makes a change, unless the same form has just been sent. It returns the result of the first.
func (a *answers) once(form url.Values, change func() (url.Values, error)) (url.Values, error) {
	if !form.Has(sendingParameter) {
		return change()
	}
	key := form.Encode()
	answer, _ := a.byForm.LoadOrStore(key, sync.OnceValues(func() (url.Values, error) {
		defer time.AfterFunc(repeatWindow, func() { a.byForm.Delete(key) })
		return change()
	}))
	return answer.(func() (url.Values, error))()
}

// change makes the change that a POST asks for, and sends the browser to the page with its result.
func (d *Dashboard) change(w http.ResponseWriter, r *http.Request, v view, query url.Values) error {
	r.Body = http.MaxBytesReader(w, r.Body, 16<<10)
	if r.ParseForm() != nil {
		return refusal{http.StatusBadRequest, "The form is not valid, or is over 16 kB."}
	}
	d.log = d.log.With("schema", d.name, "request", query.Encode(), "from", r.RemoteAddr, "user", d.user)
	next, err := d.answers.once(r.Form, func() (url.Values, error) {
		// A second click or a closed tab ends the request, and must not leave a repair half done.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), maxChangeTime)
		defer cancel()
		next, err := v.post(ctx, d, r.Form)
		if err != nil {
			d.log.Warn("repair from the dashboard failed", "error", err)
			return nil, err
		}
		d.log.Info("repair from the dashboard", "changed", next.Get("n"))
		return next, nil
	})
	if err != nil {
		return err
	}
	// http.Redirect is not used: it would resolve the address against a path that may have had its prefix stripped.
	w.Header().Set("Location", inSchema(d.nameInLinks(d.schema), "?"+next.Encode()))
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// userOf names who sent a request, for the log and the record of a discard.
func userOf(cfg Config) func(*http.Request) string {
	return func(r *http.Request) string {
		var name string
		switch {
		case cfg.User != nil:
			name = cfg.User(r)
		case cfg.Auth != nil:
			name, _, _ = r.BasicAuth()
		}
		if name == "" {
			return "someone at " + hostName(r.RemoteAddr)
		}
		return name
	}
}
