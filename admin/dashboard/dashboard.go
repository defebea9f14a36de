package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/millrace-go/millrace/admin"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/internal/setting"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// Config says who may use a dashboard. The zero value serves this machine only,
// at the address that [Dashboard.URL] returns.
type Config struct {
	// Auth wraps every request, and must let through only those of people who may see
	// payloads. It is [BasicAuth], or your own middleware.
	Auth func(http.Handler) http.Handler
	// Token is the secret that is demanded if there is no Auth. It is random if empty. Set it,
	// to at least 16 characters, only to keep the same address from one start to the next.
	Token string
	// Hosts, if set, are the only names besides loopback's that a request may have in
	// its Host header. It needs Auth.
	Hosts []string
	// ReadOnly hides and refuses every repair.
	ReadOnly bool
	// History is how far back the charts go; an hour if zero, and at least a minute.
	// [Dashboard.Run] reads the status 720 times in that time.
	History time.Duration
	// Others are more schemas to show, in any database, each under a name of your choice.
	// A search covers them all.
	Others map[string]*admin.Admin
	// User names who sent a request that Auth has let through, for the log and the record of
	// a discard. If it is nil, that is the user of basic authentication.
	User func(*http.Request) string
	// Logger gets a line for each repair; slog.Default() if nil.
	Logger *slog.Logger
}

// Dashboard is the pages of one schema, or of several.
type Dashboard struct {
	// Each request has a copy of the Dashboard, with its own schema, user and log.
	*schema
	user string

	schemas  []*schema
	userOf   func(*http.Request) string
	answers  *answers
	readOnly bool
	// token is empty if there is an Auth.
	token   string
	log     *slog.Logger
	handler http.Handler
}

// New checks the config, and does not touch the database.
func New(a *admin.Admin, cfg Config) (*Dashboard, error) {
	cfg.Token = setting.Unquote(cfg.Token)
	switch {
	case a == nil:
		return nil, errors.New("dashboard: the Admin is nil")
	case cfg.Auth == nil && len(cfg.Hosts) > 0:
		return nil, errors.New("dashboard: Hosts needs Auth, since without it only loopback is served")
	case cfg.Auth != nil && cfg.Token != "":
		return nil, errors.New("dashboard: set Auth or Token, not both")
	case cfg.Token != "" && len(cfg.Token) < minTokenLength:
		return nil, fmt.Errorf("dashboard: Token must have at least %d characters", minTokenLength)
	}
	if err := setting.CheckDuration("Config.History", cfg.History, time.Minute); err != nil {
		return nil, fmt.Errorf("dashboard: %w", err)
	}
	schemas, err := newSchemas(a, cfg)
	if err != nil {
		return nil, err
	}
	d := &Dashboard{
		schema: schemas[0], schemas: schemas, userOf: userOf(cfg), answers: &answers{},
		readOnly: cfg.ReadOnly, log: cmp.Or(cfg.Logger, slog.Default()),
	}
	if cfg.Auth == nil {
		d.token = cmp.Or(cfg.Token, rand.Text())
	}
	d.handler = d.guard(cfg, http.HandlerFunc(d.route))
	return d, nil
}

// ServeHTTP serves the page that the query names.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.handler.ServeHTTP(w, r) }

// A view is a page, and perhaps the change that a POST to it makes.
type view struct {
	// section is its entry in the navigation.
	section string
	get     func(context.Context, *Dashboard, url.Values) (page, error)
	// post returns the query of the page to show next.
	post func(context.Context, *Dashboard, url.Values) (url.Values, error)
}

var views = map[string]view{
	"":         {section: "overview", get: showOverview},
	"overview": {section: "overview", get: showOverview},
	"search":   {get: showSearch},

	"parked":         {section: "parked", get: showParked},
	"parked-event":   {section: "parked", get: showParkedEvent},
	"retry-parked":   retryParked.view(),
	"discard-parked": discardParked.view(),

	"dead-letters":         {section: "dead-letters", get: showDeadLetters},
	"dead-letter":          {section: "dead-letters", get: showDeadLetter},
	"retry-dead-letters":   retryDeadLetters.view(),
	"discard-dead-letters": discardDeadLetters.view(),

	"handlers":       {section: "handlers", get: showHandlers},
	"handler":        {section: "handlers", get: showHandler},
	"pause-handler":  steering(nil, pauseHandler),
	"resume-handler": steering(nil, resumeHandler),
	"limit-handler":  steering(showSteering, limitHandler),
	"replay-handler": steering(confirmReplay, replayHandler),
	"forget-handler": steering(nil, forgetHandler),

	"stored":         {section: "stored", get: showStored},
	"stored-message": {section: "stored", get: showStoredMessage},

	"sagas":       {section: "sagas", get: showSagas},
	"saga":        {section: "sagas", get: showSaga},
	"resume-saga": {section: "sagas", post: resumeSaga},
	"abort-saga":  {section: "sagas", get: confirmAbort, post: abortSaga},
}

func (d *Dashboard) route(w http.ResponseWriter, r *http.Request) {
	// URL.Query is not used: it drops a parameter that it cannot parse, which would widen a filter.
	query, err := url.ParseQuery(r.URL.RawQuery)
	query.Del(tokenParameter) // so that it reaches no page and no log
	chosen := d.schemaOf(query)
	d = new(*d)
	d.schema, d.user = cmp.Or(chosen, d.schema), d.userOf(r)
	v, known := views[query.Get("view")]
	reading := r.Method == http.MethodGet || r.Method == http.MethodHead
	var p page
	switch {
	case err != nil:
		err = refusal{http.StatusBadRequest, "The address is not valid."}
	case reading && query.Has("asset"):
		serveAsset(w, r, query.Get("asset"))
		return
	case chosen == nil:
		err = refusal{http.StatusNotFound, "This dashboard has no such schema."}
	case !known:
		err = refusal{http.StatusNotFound, "There is no such page."}
	case v.post != nil && d.readOnly:
		err = refusal{http.StatusForbidden, "This dashboard is read-only."}
	case reading && v.get != nil:
		p, err = v.get(r.Context(), d, query)
	case r.Method == http.MethodPost && v.post != nil:
		err = d.change(w, r, v, query)
		if err == nil {
			return
		}
	default:
		err = refusal{http.StatusMethodNotAllowed, "This page does not take that method."}
	}
	status := http.StatusOK
	if err != nil {
		status = statusOf(err)
		p = errorPage(err, v, query, reading)
	}
	d.render(w, status, v.section, query, p)
}

// failure is what an error page shows.
type failure struct {
	Reason string
	// List is the address of the list that the page belongs to, if any.
	List string
}

// errorPage is live if its cause may pass, and if fetching it again would ask for the same thing.
func errorPage(err error, v view, query url.Values, reading bool) page {
	status := statusOf(err)
	title, f := http.StatusText(status), failure{Reason: err.Error()}
	if v.section != "" && v.section != "overview" {
		f.List = backToList(v.section, query)
	}
	switch {
	case errors.Is(err, inbox.ErrNotFound):
		title, f.Reason = "This is not a dead letter now", "If it was one, it has been retried or discarded. A search for its key shows what became of it."
	case errors.Is(err, outbox.ErrNotFound):
		title, f.Reason = "This event is not parked now", "If it was, it has been sent or discarded. A search for its key shows which."
	case errors.Is(err, admin.ErrNotStored):
		title, f.Reason = "This message is not stored now", "If it was, it has been handled or discarded. A search for its key shows which."
	}
	return page{"error", title, reading && (status == http.StatusNotFound || status >= http.StatusInternalServerError), f}
}

// refusal is an error in the request.
type refusal struct {
	status int
	reason string
}

func (r refusal) Error() string { return r.reason }

func statusOf(err error) int {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status
	}
	switch {
	case errors.Is(err, admin.ErrNotStored), errors.Is(err, inbox.ErrNotFound), errors.Is(err, outbox.ErrNotFound), errors.Is(err, saga.ErrNotFound), errors.Is(err, admin.ErrNoHandler):
		return http.StatusNotFound
	case errors.Is(err, saga.ErrTooLate), errors.Is(err, outbox.ErrInFlight), errors.Is(err, admin.ErrCannotChange):
		return http.StatusConflict
	}
	return http.StatusInternalServerError
}

// number reads a parameter that, if it is there at all, must be a number above zero.
func number(query url.Values, name string) (int64, error) {
	if !query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n <= 0 {
		return 0, refusal{http.StatusBadRequest, "In the address, " + name + " must be a number above zero."}
	}
	return n, nil
}
