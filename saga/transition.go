package saga

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

// transition is the whole of a saga's logic, and is pure. It returns the state after
// in, and the command to send with it, if any.
func (p *plan) transition(s state, in input, now time.Duration) (state, *command) {
	m := move{state: s, plan: p, now: now}
	m.Branches = slices.Clone(m.Branches)
	in.apply(&m)
	m.finish()
	return m.state, m.send
}

// begin returns a saga that is ready for its first step.
func (p *plan) begin(id string, run uuid.UUID, born time.Time, replyTo string, data []byte) state {
	m := move{plan: p, state: state{ID: id, StartedAt: born, Run: run, Born: born.Unix(), Steps: p.stored, Routes: p.routes, ReplyTo: replyTo, Data: data}}
	m.log(Started, "")
	m.reach(0)
	m.finish()
	return m.state
}

// move is a transition under way. Its methods act on the current step, which is the
// one that the state's progress is about. See [move.onBranch] for parallel steps.
type move struct {
	state
	plan *plan
	now  time.Duration
	send *command
}

func (m *move) log(kind EntryKind, detail string) Entry { return m.note(m.now, kind, detail) }
func (m *move) at() int                                 { return m.plan.index(m.Step) }
func (m *move) step() *planStep                         { return &m.plan.steps[m.at()] }

// finish brings up to date what follows from the rest of the state.
func (m *move) finish() {
	m.join()
	m.Takes = m.plan.signalsTaken(&m.state)
}

// canTurnBack reports whether a rejection or a timeout of the current step turns the
// saga back. If not, the step is tried again.
func (m *move) canTurnBack() bool { return m.Phase == doing && !m.NoReturn }

// enter starts a phase that has work to do.
func (m *move) enter(step int, p phase) {
	m.progress = progress{Step: m.plan.names[step], Phase: p, Ready: true}
}

// rest puts the current step in a phase that has none.
func (m *move) rest(p phase) { m.progress = progress{Step: m.Step, Phase: p} }

func (m *move) end() { m.progress = progress{Phase: ending, Ready: true} }

// reach comes to a step on the way forward.
func (m *move) reach(step int) {
	m.enter(step, checking)
	if m.step().condition == nil {
		m.proceed()
	}
}

// proceed starts the current step, whose condition holds.
func (m *move) proceed() {
	if m.step().branches > 0 {
		m.log(Started, "")
		m.fork(m.reach)
	} else {
		m.enter(m.at(), doing)
	}
}

// done notes that the current step has taken effect.
func (m *move) done() {
	m.log(Done, "")
	m.pass()
}

// pass notes that the saga has got past the current step.
func (m *move) pass() {
	step := m.step()
	if step.parallel {
		return
	}
	m.NoReturn = m.NoReturn || step.pivot || step.next == len(m.plan.steps)
	if m.NoReturn || m.Turn.Kind != Aborted {
		m.Turn = Entry{}
	}
}

// forward leaves the current step, which is done or skipped.
func (m *move) forward() {
	switch step := m.step(); {
	case step.parallel:
		m.rest(joined)
	case m.Turn.Kind == Aborted:
		m.undo(m.at())
	case step.next < len(m.plan.steps):
		m.reach(step.next)
	default:
		m.end()
	}
}

// turn logs a reason to turn back. The first of parallel steps to give one has the say.
func (m *move) turn(kind EntryKind, detail string) {
	e := m.log(kind, detail)
	if !m.Back {
		m.Turn = e
	}
}

// undo takes back a step that the saga has got past.
func (m *move) undo(step int) {
	m.Back = true
	m.enter(step, undoing)
	switch s := m.step(); {
	case slices.Contains(m.Skipped, s.name):
		m.backward()
	case s.branches > 0:
		m.fork(m.undo)
	case s.undo == nil:
		m.backward()
	default:
		m.Committed = true
	}
}

// backward leaves the current step, of which nothing is left to take back.
func (m *move) backward() {
	m.Back = true
	switch step := m.step(); {
	case step.parallel:
		m.rest(cleared)
	case step.previous >= 0:
		m.undo(step.previous)
	default:
		m.end()
	}
}

// retreat starts to take back the current step, however far it has got.
func (m *move) retreat() {
	switch {
	case m.Phase == undoing, m.Phase == canceling, m.Phase == cleared:
	case m.Phase == keeping, m.Phase == joined:
		m.undo(m.at())
	case m.Attempt > 0:
		m.giveUp()
	default:
		m.backward()
	}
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
	sent := m.token()
	m.send = &command{
		saga: m.plan.name, id: m.ID, name: a.command, topic: a.topic, replyTo: m.ReplyTo, payload: payload,
		kind: m.Phase, key: sent.Key, token: sent.String(),
		expires: time.Unix(m.Born, 0).Add(m.Horizon).Add(commandLifetime),
	}
	if m.Phase == undoing {
		m.send.action, m.send.committed = m.step().do.command, m.Committed
	}
	if m.canTurnBack() && !m.OmitDeadline {
		m.send.deadline, m.send.timeout = m.deadlineAt(), m.step().timeout
	}
}

func (m *move) timeoutDetail() string {
	a, timeout := m.plan.action(&m.state), m.step().timeoutOf(m.Phase)
	if a.signal != "" {
		return fmt.Sprintf("no signal %s in %v", a.signal, timeout)
	}
	what := a.command
	if m.Phase == canceling {
		what = "the cancellation of " + what
	}
	if m.Reported != "" {
		return fmt.Sprintf("no reply to %s in %v; its handler last failed with: %s", what, timeout, m.Reported)
	}
	return fmt.Sprintf("no reply to %s in %v", what, timeout)
}
