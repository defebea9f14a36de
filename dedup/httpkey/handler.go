package httpkey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

type handler struct {
	*core
	fn func(w http.ResponseWriter, r *http.Request, tx any) error
}

// abandonedGrace is how long a handler has to return after its request's context has ended.
const abandonedGrace = time.Second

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
	var res *response
	patient := false
	err = pg.RetryConflicts(r.Context(), func() (err error) {
		res, err = h.try(req, patient)
		patient = patient || errors.Is(err, pg.ErrGaveWay)
		return err
	})
	return res, err
}

// try is one transaction, which takes its turn for a connection as a message's does. It adds
// two round trips to the handler's own: BEGIN with the claim, and the response with COMMIT.
// A replay takes two in all.
func (h handler) try(req *request, patient bool) (_ *response, err error) {
	var claimed int64
	ctx, tx := h.share().Begin(req.original.Context(), pg.Setup{
		Opening: func(mark int64) *pg.Statement { return h.claim(req, mark).Count(&claimed) },
		Patient: patient,
	})
	// Once its request has ended the transaction cannot commit, and a handler that ignores
	// that must not keep the key and the connection.
	defer context.AfterFunc(req.original.Context(), func() {
		time.AfterFunc(abandonedGrace, func() { tx.Revoke(context.Canceled) })
	})()
	var mayHaveCommitted bool
	defer func() {
		cause, lost := context.Cause(ctx), tx.Close()
		if mayHaveCommitted && req.key == "" {
			cause = nil // it would have the request run again, with no key to stop a second effect
		}
		if err != nil && lost {
			err = errors.Join(errDatabase, cause, err)
		}
	}()
	conn, err := tx.Open(ctx)
	if err != nil && pg.State(err) == "" {
		err = errors.Join(errDatabase, err)
	}
	if err != nil {
		return nil, fmt.Errorf("httpkey: claim the key: %w", err)
	}
	if claimed == 0 {
		return h.replay(ctx, conn, req)
	}
	lent, err := tx.Lend(ctx)
	if err != nil {
		return nil, err
	}
	res, err := h.run(ctx, req, lent)
	if err != nil || res.failed() {
		// A handler whose connection was taken back may have answered anything.
		return res, cmp.Or(context.Cause(ctx), err)
	}
	mayHaveCommitted = ctx.Err() == nil
	return res, h.commit(tx, req, res)
}

func (h handler) run(ctx context.Context, req *request, tx any) (_ *response, err error) {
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
	r := req.fresh(ctx)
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
