package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/store"
)

// classify says what a run's end means. What Millrace knows outranks what the handler
// returned, which may be anything once its transaction has failed under it.
func (r *run) classify(end ending) result {
	timedOut := end.late || errors.Is(end.err, context.DeadlineExceeded) || errors.Is(end.openErr, context.DeadlineExceeded)
	switch {
	case end.err == nil:
		return result{outcome: tookEffect}
	case errors.Is(end.cause, errInterrupted):
		return result{outcome: interrupted, err: end.cause}
	case errors.Is(end.cause, pg.ErrGaveWay):
		return result{outcome: gaveWay, err: end.cause}
	case timedOut && r.mayHaveBeenCrowded(end):
		return result{outcome: crowded, err: end.err}
	case errors.Is(end.openErr, context.Canceled) && end.cause == nil && !r.connectFirst:
		// The handler has cancelled its first statement, and the claim with it. In a run that
		// connects first, that is a failure of its own.
		return result{outcome: crowded, err: end.err}
	case end.openErr != nil && (!timedOut || r.connectFirst):
		return databaseResult(fmt.Errorf("middleware: claim the event: %w", errors.Join(end.cause, end.openErr)))
	case pg.Conflict(end.err):
		return result{outcome: conflicted, err: end.err}
	case r.committing.Load() && (end.lost || errors.Is(end.err, pg.ErrUnconfirmed) || errors.Is(end.err, pg.ErrUnanswered)):
		return result{outcome: unanswered, err: end.err}
	case errors.Is(end.cause, pg.ErrSilent):
		return result{outcome: connectionLost, err: end.cause}
	case (end.lost || pg.Unavailable(end.err)) && !timedOut:
		return result{outcome: connectionLost, err: end.err}
	}
	return result{outcome: failed, err: end.err}
}

// mayHaveBeenCrowded reports whether a run that timed out may have done so through waiting.
func (r *run) mayHaveBeenCrowded(end ending) bool {
	if r.connectFirst {
		return false
	}
	waitedLong := !r.waitingSince.IsZero() || r.waited > time.Since(r.started)/10
	// The first statement shares a round trip with the claim, so either may have been slow.
	// A second run tells which, unless the caller's own deadline leaves no time for one.
	callerGaveUp := end.late && r.timeout == 0
	return waitedLong || end.openErr != nil && !callerGaveUp
}

// tellBreaker gives the breaker a run's result, and reports whether it is open.
func (h *handler) tellBreaker(first *Delivery, r result) (open bool) {
	now := time.Now()
	if r.outcome == tookEffect && h.breaker.succeeded(now) {
		h.log.Info("handler has succeeded again, and resumes")
	}
	// Losses that come to count as an attempt may be those of another database, which the handler calls.
	counts := r.outcome == failed || r.outcome == connectionLost && first.history.losses >= maxLosses
	if counts && r.groupSize == 1 && first.sub != nil && !retry.IsPermanent(r.err) {
		since := now
		if first.stored != nil && first.stored.Failed {
			since = first.stored.storedAt
		}
		if h.breaker.failed(first.lane, since) {
			h.log.Error("handler fails for every key, so it waits and probes until one succeeds; failures do not count as attempts meanwhile", "error", r.err)
		}
	}
	return h.breaker.open
}

// databaseResult is the result of a failed statement of Millrace's own.
func databaseResult(err error) result {
	err = store.Raced(err)
	passes := pg.State(err) == "" || pg.Unavailable(err) || pg.TimedOut(err) || pg.Conflict(err)
	if passes && !pg.Closed(err) {
		return result{outcome: databaseDown, err: err}
	}
	return result{outcome: databaseRefused, err: err}
}
