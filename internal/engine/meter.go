package engine

import (
	"time"

	"github.com/millrace-go/millrace/internal/flow"
	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/internal/store"
)

// reading is a handler's state at one moment.
type reading struct {
	tally
	busy, breakerOpen bool
}

// read takes a reading. Messages that wait only for the handler's rate do not make it busy.
func (h *handler) read() reading {
	awaitsRate := h.tally.running == 0 && h.limits.cancel != nil
	return reading{tally: h.tally, busy: h.unsettled > 0 && !awaitsRate, breakerOpen: h.breaker.open}
}

// meter makes reports from readings of a handler and measurements of its backlog. It does no I/O.
type meter struct {
	// handled is the count at ratedAt, and rate is the one before that.
	handled int64
	ratedAt time.Time
	rate    float64
	// finished is the count that has stood since idleSince, while the handler was busy.
	finished  int64
	idleSince time.Time
	// openSince is zero unless the breaker is open.
	openSince time.Time

	backlog flow.Backlog
	// unmoved has when each partition that has a backlog last moved.
	unmoved map[int32]time.Time
	// The records before the ends of mark were waiting at markedAt. trailing: some still are.
	mark     flow.Spans
	markedAt time.Time
	trailing bool
	// failure is why the backlog has not been known since failingSince.
	failure      string
	failingSince time.Time

	replayGeneration, replayLeft int64
	loggedAt                     time.Time
}

func (m *meter) measured(now time.Time, backlog flow.Backlog, err error) {
	if err != nil {
		if m.failure == "" {
			m.failingSince = now
		}
		m.failure = pg.Text(err.Error())
		return
	}
	unmoved := map[int32]time.Time{}
	for id, span := range backlog.Spans {
		since, waited := m.unmoved[id]
		if !waited || span.From != m.backlog.Spans[id].From {
			since = now
		}
		if span.From < span.To {
			unmoved[id] = since
		}
	}
	m.backlog, m.unmoved, m.failure = backlog, unmoved, ""
	m.trailing = backlog.Spans.Before(m.mark) > 0
	if !m.trailing {
		m.mark, m.markedAt = backlog.Spans, now
	}
}

// report is given whether the handler is held back altogether, and whether it has a rate limit,
// under which one partition may rightly wait for long.
func (m *meter) report(now time.Time, seen reading, heldBack, limited bool) store.Report {
	if elapsed := now.Sub(m.ratedAt); elapsed >= reportEvery {
		if !m.ratedAt.IsZero() {
			m.rate = float64(max(seen.handled-m.handled, 0)) / elapsed.Seconds()
		}
		m.handled, m.ratedAt = seen.handled, now
	}
	if heldBack || !seen.busy || seen.finished != m.finished || m.idleSince.IsZero() {
		m.finished, m.idleSince = seen.finished, now
	}
	r := store.Report{
		Rate: m.rate, StalledFor: now.Sub(m.idleSince), Trailing: m.trailing, Obstacle: m.failure,
		ReplayGeneration: m.replayGeneration, ReplayLeft: m.replayLeft,
	}
	for id := range m.unmoved {
		if heldBack || limited {
			m.unmoved[id] = now
		}
		r.StalledFor = max(r.StalledFor, now.Sub(m.unmoved[id]))
	}
	if m.failure != "" && !heldBack {
		r.StalledFor = max(r.StalledFor, now.Sub(m.failingSince))
	}

	switch {
	case !seen.breakerOpen:
		m.openSince = time.Time{}
	case m.openSince.IsZero():
		m.openSince = now
	}
	if seen.breakerOpen {
		r.BreakerOpenFor = max(now.Sub(m.openSince), 1)
	}

	if m.backlog.Spans != nil {
		r.Lag = new(m.backlog.Spans.Records())
	}
	if m.trailing {
		r.LagAge = now.Sub(m.markedAt)
	}
	if !m.backlog.Oldest.IsZero() {
		r.LagAge = max(r.LagAge, now.Sub(m.backlog.Oldest))
	}
	return r
}
