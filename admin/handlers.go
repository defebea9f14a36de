package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/store"
)

// HandlerState says what a handler is doing. If several states apply, it has the one that is listed first.
type HandlerState string

const (
	// HandlerGone has had no live instance for 2 minutes.
	HandlerGone HandlerState = "gone"
	// HandlerStopped has no live instance, as during a restart.
	HandlerStopped HandlerState = "stopped"
	// HandlerPreparing is stopped on every instance while a replay's claims are deleted.
	HandlerPreparing HandlerState = "preparing"
	// HandlerPausing is paused, and some instance has yet to finish its messages.
	HandlerPausing HandlerState = "pausing"
	// HandlerPaused runs on no instance.
	HandlerPaused HandlerState = "paused"
	// HandlerHung has had messages waiting, in all or in one partition, and finished none for 2 minutes.
	HandlerHung HandlerState = "hung"
	// HandlerReplaying is reading its topic again.
	HandlerReplaying HandlerState = "replaying"
	// HandlerBehind has a backlog whose oldest event is 5 minutes old.
	HandlerBehind HandlerState = "behind"
	// HandlerRunning is alive and keeping up.
	HandlerRunning HandlerState = "running"
)

const (
	// An instance reports every 5 seconds, and is taken for dead after liveFor.
	liveFor = 20 * time.Second
	// troubleAfter is how long a handler may be gone, hung or failing before that is a problem.
	troubleAfter = 2 * time.Minute
)

// Handler is a consumer's handler on one topic, as its instances last reported.
type Handler struct {
	Consumer string `json:"consumer"`
	// Name is the handler's name in the router, or its group's name until that is known. See
	// middleware.Consumer.SubscriberFor.
	Name string `json:"name"`
	// StoredAs is the name on its claims and dead letters, which a rename does not change.
	StoredAs string `json:"stored_as"`
	Topic    string `json:"topic"`
	// Group is empty unless the subscriber is from package kafka or wmkafka.
	Group string       `json:"group"`
	State HandlerState `json:"state"`
	// Instances are the live ones, each as host, process id and a random part.
	Instances   []string  `json:"instances"`
	SeenAt      time.Time `json:"seen_at"`
	LastSuccess time.Time `json:"last_success_at,omitzero"`
	// Lag counts the records that its group has yet to finish, and is nil if that is not known.
	// LagSeconds is the age of the oldest. With no live instance, both are at least that much.
	Lag        *int64  `json:"lag"`
	LagSeconds float64 `json:"lag_seconds"`
	// Rate is the messages that take effect each second.
	Rate float64 `json:"rate"`
	// Retrying counts the messages that wait for another attempt, and LastError is their latest.
	Retrying       int64  `json:"retrying"`
	RetryingCapped bool   `json:"retrying_capped"`
	LastError      string `json:"last_error,omitempty"`
	// BreakerOpen says that every key fails on some instance, which only probes until one succeeds.
	BreakerOpen bool `json:"breaker_open"`
	// Obstacle is what keeps an instance from reading its topic or preparing a replay.
	Obstacle string `json:"obstacle,omitempty"`

	PausedAt time.Time `json:"paused_at,omitzero"`
	// RateLimit and ConcurrencyLimit are zero for no limit.
	RateLimit        float64 `json:"rate_limit"`
	ConcurrencyLimit int     `json:"concurrency_limit"`
	// Replay is nil unless one is under way.
	Replay *Replay `json:"replay,omitempty"`
	// LastReplay is when its latest replay was asked for.
	LastReplay time.Time `json:"last_replay_at,omitzero"`

	record store.Record
	// names are those that its live instances have in their routers.
	names                  []string
	stalledFor, breakerFor time.Duration
	unwrapped              bool
}

// Replay is how far a replay has come, in records of the topic.
type Replay struct {
	// Since is zero for the whole topic.
	Since       time.Time `json:"since,omitzero"`
	RequestedAt time.Time `json:"requested_at"`
	// Preparing is true until its claims have been deleted. Total may be zero until then.
	Preparing bool  `json:"preparing"`
	Done      int64 `json:"done"`
	Total     int64 `json:"total"`
}

// HandlerRef names a handler by its consumer and by any name that it has had.
type HandlerRef struct{ Consumer, Name string }

// Ref returns the reference that [Admin.Pause] and the other steering methods take.
func (h Handler) Ref() HandlerRef { return HandlerRef{h.Consumer, h.Name} }

// LagAge is LagSeconds as a duration.
func (h Handler) LagAge() time.Duration { return time.Duration(h.LagSeconds * float64(time.Second)) }

// Handlers returns the first 1,000 handlers on record, by consumer and name.
func (a *Admin) Handlers(ctx context.Context) ([]Handler, error) {
	handlers, _, err := a.readHandlers(ctx, nil)
	return handlers, err
}

// Handler returns one handler. If it has run on several topics, the result is for the topic on which it
// was last seen.
func (a *Admin) Handler(ctx context.Context, ref HandlerRef) (Handler, error) {
	handlers, _, err := a.findHandlers(ctx, ref)
	if err != nil {
		return Handler{}, err
	}
	return slices.MaxFunc(handlers, func(x, y Handler) int { return x.SeenAt.Compare(y.SeenAt) }), nil
}

// findHandlers returns at least one handler, and the database's time.
func (a *Admin) findHandlers(ctx context.Context, ref HandlerRef) ([]Handler, time.Time, error) {
	handlers, now, err := a.readHandlers(ctx, (*store.Ref)(&ref))
	if err == nil && len(handlers) == 0 {
		err = ref.notFound()
	}
	return handlers, now, err
}

func (a *Admin) readHandlers(ctx context.Context, ref *store.Ref) (handlers []Handler, now time.Time, err error) {
	var overviews []*store.Overview
	b := a.schema.Snapshot()
	b.Queue(`SELECT now()`).Scan(&now)
	store.Overviews(b, ref, &overviews)
	if err := b.Commit(ctx, a.db); err != nil {
		return nil, now, fmt.Errorf("admin: read the handlers: %w", err)
	}
	return newHandlers(overviews, now), now, nil
}

func newHandlers(overviews []*store.Overview, now time.Time) []Handler {
	handlers := make([]Handler, len(overviews))
	for i, o := range overviews {
		handlers[i] = newHandler(o, now)
	}
	return handlers
}

func newHandler(o *store.Overview, now time.Time) Handler {
	h := Handler{
		Consumer: o.Consumer, Name: cmp.Or(o.Name, o.Group), StoredAs: o.StoredAs, Topic: o.Topic, Group: o.Group,
		Instances: []string{}, SeenAt: o.StartedAt, LastSuccess: orZero(o.LastSuccessAt),
		Retrying: o.Retrying, RetryingCapped: o.Retrying >= store.MaxRetrying, LastError: o.LastError,
		PausedAt: orZero(o.PausedAt), RateLimit: o.Rate, ConcurrencyLimit: o.Concurrency,
		Replay: newReplay(o), LastReplay: orZero(o.Replay.RequestedAt), record: o.Record,
	}
	pausing, trailing := false, false
	for _, i := range o.Instances {
		if i.ReportedAt.After(h.SeenAt) {
			h.SeenAt = i.ReportedAt
		}
		if h.Lag == nil {
			h.Lag = i.Lag
		}
		if i.Stopped || now.Sub(i.ReportedAt) > liveFor {
			continue
		}
		h.addInstance(i)
		pausing = pausing || i.Pausing || i.Revision < o.Revision
		trailing = trailing || i.Trailing
	}
	slices.Sort(h.Instances)
	slices.Sort(h.names)
	if len(h.Instances) == 0 && h.Lag != nil && *h.Lag > 0 {
		h.LagSeconds = (o.Instances[0].LagAge + now.Sub(h.SeenAt)).Seconds()
	}
	h.State = h.state(now, pausing, trailing)
	return h
}

// addInstance counts a live instance.
func (h *Handler) addInstance(i store.Instance) {
	h.Instances = append(h.Instances, i.ID)
	h.Rate += i.Rate
	h.LagSeconds = max(h.LagSeconds, i.LagAge.Seconds())
	h.BreakerOpen = h.BreakerOpen || i.BreakerOpenFor > 0
	h.Obstacle = cmp.Or(h.Obstacle, i.Obstacle)
	h.stalledFor, h.breakerFor = max(h.stalledFor, i.StalledFor), max(h.breakerFor, i.BreakerOpenFor)
	h.unwrapped = h.unwrapped || i.Unwrapped
	if i.Name != "" && !slices.Contains(h.names, i.Name) {
		h.names = append(h.names, i.Name)
	}
}

// state is given whether records that were waiting some seconds ago still are. Without that
// an old event, such as one that the relay sent late, would count against the handler.
func (h *Handler) state(now time.Time, pausing, trailing bool) HandlerState {
	paused := !h.PausedAt.IsZero()
	switch {
	case len(h.Instances) == 0 && now.Sub(h.SeenAt) >= troubleAfter:
		return HandlerGone
	case len(h.Instances) == 0:
		return HandlerStopped
	case h.Replay != nil && h.Replay.Preparing:
		return HandlerPreparing
	case paused && pausing:
		return HandlerPausing
	case paused:
		return HandlerPaused
	case h.stalledFor >= troubleAfter:
		return HandlerHung
	case h.Replay != nil:
		return HandlerReplaying
	case trailing && h.LagAge() >= lateAfter:
		return HandlerBehind
	}
	return HandlerRunning
}

func newReplay(o *store.Overview) *Replay {
	if o.Replay.State != store.Preparing && o.Replay.State != store.Running {
		return nil
	}
	r := &Replay{
		Since: orZero(o.Replay.Since), RequestedAt: orZero(o.Replay.RequestedAt),
		Preparing: o.Replay.State == store.Preparing, Total: o.Replay.Spans.Records(),
	}
	for _, i := range o.Instances {
		if i.ReplayGeneration == o.Replay.Generation {
			r.Done = max(r.Done, r.Total-i.ReplayLeft)
		}
	}
	return r
}

func orZero(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return *t
}
