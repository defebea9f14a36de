package saga

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace-go/millrace/internal/retry"
)

// input is a [reply], a [wake], an [abort], a [resume], a [signaled] or a [worked].
type input interface{ apply(m *move) }

// worked is what came of the work that a step was ready for.
type worked struct {
	step string
	// data is nil if it is unchanged, and payload is for a command that is to be sent.
	data, payload []byte
	// skip means that the step's condition does not hold.
	skip bool
	// sleep is how long a timer is to run.
	sleep   time.Duration
	failure retry.Failure
}

func (w worked) apply(m *move) { m.onStep(w.step, func() { m.worked(w) }) }

func (m *move) worked(w worked) {
	m.Ready, m.Awaiting, m.Deadline = false, false, 0
	if w.failure.Err != nil {
		m.fail(w.failure)
		return
	}
	m.Problem, m.Failures = m.Reported, 0
	if w.data != nil {
		m.Data = w.data
	}
	switch a := m.plan.action(&m.state); {
	case m.Phase == ending:
		m.Finished = true
		m.log(Finished, string(m.status()))
	case m.Phase == checking && w.skip:
		m.log(Skipped, "")
		m.Skipped = append(slices.Clip(m.Skipped), m.Step)
		m.pass()
		m.forward()
	case m.Phase == checking:
		m.proceed()
	case m.Phase == keeping:
		m.forward()
	case a.remote():
		m.command(a, w.payload)
	case w.sleep > 0:
		m.rest(sleeping)
		m.Deadline = m.now + w.sleep
		m.log(Sleeping, "for "+w.sleep.Round(time.Millisecond).String())
	case a.signal != "" && m.latestSignal(a.signal) == nil:
		m.Awaiting, m.Deadline = true, m.now+m.step().timeout
		m.log(Awaiting, a.signal)
	case m.Phase == doing:
		m.done()
		m.forward()
	default:
		m.log(Undone, "")
		m.backward()
	}
}

func (m *move) fail(f retry.Failure) {
	if reason, ok := rejected(f.Err); ok && m.canTurnBack() {
		m.turn(Rejected, reason)
		m.backward()
		return
	}
	m.Failures++
	m.Problem = m.log(Failed, f.Err.Error()).Detail
	if f.Dead {
		m.stick()
	} else {
		m.Deadline = m.now + max(f.Wait, 1)
	}
}

// wake has a saga do what is due. One that was sent for a deadline names it in due,
// and was sent after it, so every reply that met that deadline is ahead of it on the
// reply topic. It proves nothing about a later deadline, however late it is handled.
//
// A wake from [Definition.Start], or from a release that did not name deadlines, has
// a zero due and times nothing out. Saving an overdue saga brings a new wake at once.
type wake struct{ due time.Time }

func (w wake) apply(m *move) {
	used := false
	m.onEach(func() {
		overdue := m.Deadline > 0 && m.now >= m.Deadline
		if overdue && (!m.Awaiting || !w.due.Before(m.deadlineAt())) {
			used = true
			m.passDeadline()
		}
	})
	if !used {
		m.Ignored++
	}
}

func (m *move) passDeadline() {
	switch {
	case m.Phase == sleeping:
		m.done()
		m.forward()
	case !m.Awaiting, !m.canTurnBack() && m.plan.changed(&m.state):
		m.Ready, m.Deadline = true, 0
	case m.canTurnBack() && m.Attempt > 0 && m.step().parallel && m.step().undo == nil:
		// The other steps go on, unless the cancellation shows that this one was not done.
		why := m.log(TimedOut, m.timeoutDetail())
		m.giveUp()
		m.CanceledFor = why
	case m.canTurnBack():
		m.turn(TimedOut, m.timeoutDetail())
		m.retreat()
	default:
		if m.Problem == m.Reported {
			m.Problem = m.log(TimedOut, m.timeoutDetail()).Detail
		}
		if m.Attempt > 0 && m.Sends < m.step().attempts {
			m.Ready, m.Deadline = true, 0
		} else {
			m.stick()
		}
	}
}

func (r reply) apply(m *move) { m.onStep(r.Step, func() { m.answered(r) }) }

// answered takes a reply. A stuck saga still takes the one that it was waiting for.
func (m *move) answered(r reply) {
	current := m.Phase != ending && r.Key == m.key(m.Step)
	awaited := current && r.Kind == m.Phase && m.Attempt > 0
	switch {
	case r.Retrying:
		if awaited {
			m.noteFailure(r.Reason)
		}
	case r.Verdict == accepted && (awaited && m.Phase != undoing || current && r.Kind == doing && m.Phase == canceling):
		m.done()
		if m.step().do.apply == nil {
			m.forward()
		} else {
			m.enter(m.at(), keeping)
			m.Result = r.Result
			if m.step().do.packsResult {
				m.Result = pack(r.Headers, r.Result)
			}
		}
	case awaited && r.Verdict == accepted:
		m.log(Undone, "")
		m.backward()
	case awaited && r.Verdict == refused && m.canTurnBack():
		m.turn(Rejected, r.Reason)
		m.backward()
	case awaited && r.Verdict == refused && m.Phase == canceling:
		m.log(Canceled, "")
		m.Turn = cmp.Or(m.Turn, m.CanceledFor)
		m.backward()
	case awaited && r.Verdict == expired && m.expiredEarly():
		m.log(Failed, "the participant's clock is ahead of the orchestrator's: "+r.Reason)
		m.OmitDeadline, m.Ready = true, true
	case awaited && r.Attempt == m.Attempt && m.Problem == m.Reported:
		// At its deadline it is sent again, or the saga turns back.
		m.Problem = m.log(Failed, cmp.Or(r.Reason, "the participant refused it")).Detail
	default:
		// The participant may have forgotten the step by the time the undo is sent again.
		m.Committed = m.Committed || current && m.Phase == undoing && r.Kind == doing && r.Verdict == accepted
		m.Ignored++
		m.log(Ignored, "it came late or twice, and said that "+r.meaning())
		m.History[len(m.History)-1].Step = clipDetail(r.Step)
	}
}

// noteFailure takes the error of a participant's handler. Only a new one gets an entry.
func (m *move) noteFailure(reason string) {
	if reason == "" || reason == m.Reported {
		return
	}
	if m.Problem == m.Reported || m.Stuck {
		m.Problem = reason
	}
	m.Reported = reason
	m.log(Failed, reason)
}

// expiredEarly reports whether a participant that has just found the action too late
// to run must have a clock that is ahead. It runs any action with half its time left.
func (m *move) expiredEarly() bool {
	return m.canTurnBack() && !m.OmitDeadline && m.Deadline-m.now > maxReserve(m.step().timeout)
}

func (r reply) meaning() string {
	switch {
	case r.Verdict == expired:
		return "its command came too late to be run"
	case r.Verdict == accepted && r.Kind == undoing:
		return "the step was undone"
	case r.Verdict == accepted:
		return "the step was done"
	case r.Kind == undoing:
		return "the undo was rejected"
	case r.Kind == canceling:
		return "the step was canceled"
	default:
		return "the step was rejected"
	}
}

// signaled has a saga take note of the signals that have come since it last did.
type signaled struct{}

func (signaled) apply(m *move) {
	for _, signal := range m.Signals[m.SignalsSeen:] {
		step := m.plan.awaiting(signal.Name)
		m.log(Signaled, signal.Name)
		m.History[len(m.History)-1].Step = step
		m.onEach(func() {
			if m.Step == step && m.Phase == doing {
				m.enter(m.at(), doing)
			}
		})
	}
	m.SignalsSeen = len(m.Signals)
}

type abort struct{ reason string }

func (a abort) apply(m *move) {
	if m.Back || m.NoReturn {
		return
	}
	m.turn(Aborted, a.reason)
	m.onEach(func() {
		if m.Phase == canceling {
			m.resume()
		}
	})
	if m.Phase == forked {
		m.Back = true
	} else {
		m.retreat()
	}
}

type resume struct{}

func (resume) apply(m *move) { m.onEach(m.resume) }

func (m *move) resume() {
	if m.Stuck {
		m.Stuck, m.Ready, m.Sends, m.Failures = false, true, 0, 0
		m.log(Resumed, "")
	}
}
