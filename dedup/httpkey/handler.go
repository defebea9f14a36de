package httpkey

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/internal/pg"
)

type handler struct {
	*core
	fn func(w http.ResponseWriter, r *http.Request, tx any) error
}

// A client is waiting, so the attempts take less than two seconds in all.
const maxAttempts = 20

var conflictBackoff = pause.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}

// errDatabase marks a failure to reach the database.
var errDatabase = errors.New("httpkey: the database is unavailable")

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var res *response
	r, end := traceRequest(r)
	defer func() { end(res) }()
	res, err := h.answer(w, r)
	if err != nil {
		res = h.explain(r, err).response()
	}
	res.send(w)
}

func (h handler) answer(w http.ResponseWriter, r *http.Request) (*response, error) {
	req, err := h.read(w, r)
	if err != nil {
		return nil, err
	}
	h.pruner.Nudge()
	for attempt := 1; ; attempt++ {
		res, err := h.try(req)
		if !pg.Conflict(err) || attempt == maxAttempts || !pause.For(r.Context(), conflictBackoff.After(attempt)) {
			return res, err
		}
	}
}

// try is one transaction. It adds two round trips to the handler's own: BEGIN with
// the claim, and the response with COMMIT. A replay takes two in all.
func (h handler) try(req *request) (_ *response, err error) {
	ctx := req.original.Context()
	tx, err := h.db.Begin(ctx, h.opts)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDatabase, err)
	}
	defer func() {
		if lost := tx.Close(); lost && err != nil {
			err = fmt.Errorf("%w: %w", errDatabase, err)
		}
	}()

	claimed, err := h.claim(ctx, tx, req)
	if err != nil {
		return nil, err
	}
	if !claimed {
		return h.replay(ctx, tx, req)
	}
	res, err := h.run(req, tx.Lend(ctx))
	if err != nil || res.failed() {
		return res, err
	}
	return res, h.commit(ctx, tx, req, res)
}

func (h handler) run(req *request, tx any) (_ *response, err error) {
	defer func() {
		switch p := recover(); p {
		case nil:
		case http.ErrAbortHandler:
			panic(p)
		default:
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	w := &recorder{draft: http.Header{}, limit: h.MaxResponseBytes}
	r := req.fresh()
	defer func() {
		// net/http deletes the uploads of the original request only. If that has any,
		// the copy shares them, and the next attempt needs them.
		if r.MultipartForm != nil && req.original.MultipartForm == nil {
			_ = r.MultipartForm.RemoveAll()
		}
	}()
	if err := h.fn(w, r, tx); err != nil {
		return nil, err
	}
	return w.finish()
}

// explain chooses what the client is told. The error's own text goes only to the log.
func (h handler) explain(r *http.Request, err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if r.Context().Err() != nil {
		return errUnavailable
	}
	h.Logger.ErrorContext(r.Context(), "request failed", "method", r.Method, "route", r.Pattern, "error", err)
	if errors.Is(err, errDatabase) || pg.Unavailable(err) || pg.Conflict(err) {
		return errUnavailable
	}
	return errInternal
}
