package saga

import (
	"cmp"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/millrace-go/millrace/internal/retry"
)

// input is a [reply], a [wake], an [abort], a [resume] or a [worked].
type input interface{ apply(m *move) }

// wake has a saga do what is due. One that was sent for a deadline names it in due,
// and was sent after it, so every reply that met that deadline is ahead of it on the
// reply topic. It proves nothing about a later deadline, however late it is handled.
//
// A wake from [Definition.Start], or from a release that did not name deadlines, has
// a zero due and times nothing out. Saving an overdue saga brings a new wake at once.
type wake struct{ due time.Time }

type abort struct{ reason string }

type resume struct{}

// worked is what came of the work that a saga was ready for.
type worked struct {
	// data is nil if it is unchanged, and payload is for a command that is to be sent.
	data, payload []byte
	failure       retry.Failure
}

// transition is the whole of a saga's logic, and is pure. It returns the state after
// in, and the command to send with it, if any.
func (p *plan) transition(s state, in input, now time.Duration) (state, *command) {
	m := move{state: s, plan: p, now: now}
	in.apply(&m)
	return m.state, m.send
}

// begin returns a saga that is ready for its first step.
func (p *plan) begin(id string, run uuid.UUID, born time.Time, replyTo string, data []byte) state {
	m := move{plan: p, state: state{ID: id, StartedAt: born, Run: run, Born: born.Unix(), Steps: p.names, Routes: p.routes, ReplyTo: replyTo, Data: data}}
	m.log(Started, "")
	m.enter(0, doing)
	return m.state
}

// move is a transition under way.
type move struct {
	state
	plan *plan
	now  time.Duration
	send *command
}

func (m *move) log(kind EntryKind, detail string) Entry { return m.note(m.now, kind, detail) }
func (m *move) at() int                                 { return m.plan.index(m.Step) }
func (m *move) step() planStep                          { return m.plan.steps[m.at()] }

// canTurnBack reports whether a rejection or a timeout of the current step turns the
// saga back. If not, the step is tried again.
func (m *move) canTurnBack() bool { return m.Phase == doing && !m.NoReturn }

func (m *move) enter(step int, p phase) {
	m.progress = progress{Phase: p, Ready: true}
	if p != ending {
		m.Step = m.plan.names[step]
	}
}

// done notes that the current step has taken effect.
func (m *move) done() {
	m.log(Done, "")
	m.NoReturn = m.NoReturn || m.step().pivot || m.at() == len(m.plan.steps)-1
	if m.NoReturn || m.Turn.Kind != Aborted {
		m.Turn = Entry{}
	}
}

func (m *move) forward() {
	switch next := m.at() + 1; {
	case m.Turn.Kind == Aborted:
		m.back(m.at())
	case next < len(m.plan.steps):
		m.enter(next, doing)
	default:
		m.enter(0, ending)
	}
}

// back undoes the steps up to and including from, all of which are done.
func (m *move) back(from int) {
	m.Back = true
	for i := from; i >= 0; i-- {
		if m.plan.steps[i].undo != nil {
			m.enter(i, undoing)
			m.Committed = true
			return
		}
	}
	m.enter(0, ending)
}

// giveUp stops waiting for an action that may or may not have taken effect. It is
// undone, or canceled if it has no undo.
func (m *move) giveUp() {
	if m.step().undo == nil {
		m.enter(m.at(), canceling)
		return
	}
	m.Back = true
	m.enter(m.at(), undoing)
}

func (m *move) stick() {
	m.Stuck, m.Deadline = true, 0
	m.log(GotStuck, m.Problem)
}

func (w worked) apply(m *move) {
	m.Ready, m.Awaiting, m.Deadline = false, false, 0
	if w.failure.Err != nil {
		m.fail(w.failure)
		return
	}
	m.Problem, m.Failures = "", 0
	if w.data != nil {
		m.Data = w.data
	}
	switch a := m.plan.action(&m.state); {
	case m.Phase == ending:
		m.Finished = true
		m.log(Finished, string(m.status()))
	case m.Phase == keeping:
		m.forward()
	case !a.local():
		m.command(a, w.payload)
	case m.Phase == doing:
		m.done()
		m.forward()
	default:
		m.log(Undone, "")
		m.back(m.at() - 1)
	}
}

func (m *move) fail(f retry.Failure) {
	if reason, ok := rejected(f.Err); ok && m.canTurnBack() {
		m.Turn = m.log(Rejected, reason)
		m.back(m.at() - 1)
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

var sentEntries = map[phase]EntryKind{doing: Sent, undoing: UndoSent, canceling: CancelSent}

func (m *move) command(a *action, payload []byte) {
	m.Awaiting = true
	m.Deadline = m.now + m.step().timeoutOf(m.Phase)
	// A copy without a deadline keeps the token, so that a rejection of one refuses both.
	if !m.OmitDeadline {
		m.Attempt++
		m.Sends++
	}
	// No command expires before an earlier one, so an undo's row outlives its action.
	m.Horizon = max(m.Horizon, m.Deadline)
	m.log(sentEntries[m.Phase], a.command)
	key := m.key(m.Step)
	m.send = &command{
		saga: m.plan.name, id: m.ID, name: a.command, topic: a.topic, replyTo: m.ReplyTo, payload: payload,
		kind: m.Phase, key: key, token: token{Kind: m.Phase, Attempt: m.Attempt, Key: key, Step: m.Step}.String(),
		expires: time.Unix(m.Born, 0).Add(m.Horizon).Add(commandLifetime),
	}
	if m.Phase == undoing {
		m.send.action, m.send.committed = m.step().do.command, m.Committed
	}
	if m.canTurnBack() && !m.OmitDeadline {
		m.send.deadline, m.send.timeout = m.deadlineAt(), m.step().timeout
	}
}

func (w wake) apply(m *move) {
	switch {
	case m.Deadline == 0 || m.now < m.Deadline:
		m.Ignored++
	case m.Awaiting && w.due.Before(m.deadlineAt()):
		m.Ignored++
	case !m.Awaiting, !m.canTurnBack() && m.plan.changed(&m.state):
		m.Ready, m.Deadline = true, 0
	case m.canTurnBack():
		m.Turn = m.log(TimedOut, m.timeoutDetail())
		m.giveUp()
	default:
		if m.Problem == "" {
			m.Problem = m.log(TimedOut, m.timeoutDetail()).Detail
		}
		if m.Sends < m.step().attempts {
			m.Ready, m.Deadline = true, 0
		} else {
			m.stick()
		}
	}
}

func (m *move) timeoutDetail() string {
	what := m.plan.action(&m.state).command
	if m.Phase == canceling {
		what = "the cancellation of " + what
	}
	return fmt.Sprintf("no reply to %s in %v", what, m.step().timeoutOf(m.Phase))
}

// A stuck saga still takes the reply that it was waiting for.
func (r reply) apply(m *move) {
	current := m.Phase != ending && r.Key == m.key(m.Step)
	awaited := current && r.Kind == m.Phase && m.Attempt > 0
	switch {
	case r.Verdict == accepted && (awaited && m.Phase != undoing || current && r.Kind == doing && m.Phase == canceling):
		m.done()
		if m.step().do.apply == nil {
			m.forward()
		} else {
			m.enter(m.at(), keeping)
			m.Result = r.Result
		}
	case awaited && r.Verdict == accepted:
		m.log(Undone, "")
		m.back(m.at() - 1)
	case awaited && r.Verdict == refused && m.canTurnBack():
		m.Turn = m.log(Rejected, r.Reason)
		m.back(m.at() - 1)
	case awaited && r.Verdict == refused && m.Phase == canceling:
		m.log(Canceled, "")
		m.back(m.at() - 1)
	case awaited && r.Verdict == expired && m.expiredEarly():
		m.log(Failed, "the participant's clock is ahead of the orchestrator's: "+r.Reason)
		m.OmitDeadline, m.Ready = true, true
	case awaited && r.Attempt == m.Attempt && m.Problem == "":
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

func (a abort) apply(m *move) {
	if m.Back || m.NoReturn {
		return
	}
	m.Turn = m.log(Aborted, a.reason)
	switch {
	case m.Phase == canceling:
		resume{}.apply(m)
	case m.Phase == keeping:
		m.back(m.at())
	case m.Attempt > 0:
		m.giveUp()
	default:
		m.back(m.at() - 1)
	}
}

func (resume) apply(m *move) {
	if m.Stuck {
		m.Stuck, m.Ready, m.Sends, m.Failures = false, true, 0, 0
		m.log(Resumed, "")
	}
}
