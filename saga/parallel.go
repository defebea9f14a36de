package saga

import "slices"

// While a saga is at a step that has All, its own progress is in the phase forked, and
// each of the parallel steps has a progress of its own among the state's Branches.

// fork gives the current step its branches, and calls start with the index of each.
func (m *move) fork(start func(step int)) {
	m.rest(forked)
	first := m.at() + 1
	m.Branches = make([]progress, m.step().branches)
	for i := range m.Branches {
		m.onBranch(i, func() { start(first + i) })
	}
}

// onBranch calls fn with a branch as the current step.
func (m *move) onBranch(i int, fn func()) {
	group := m.progress
	m.progress = m.Branches[i]
	fn()
	m.Branches[i], m.progress = m.progress, group
}

// onStep calls fn on the branch of that name, or on the current step if there is none.
func (m *move) onStep(name string, fn func()) {
	i := slices.IndexFunc(m.Branches, func(b progress) bool { return b.Step == name })
	if i < 0 {
		fn()
		return
	}
	m.onBranch(i, fn)
}

// onEach calls fn on every branch, or on the current step if there are none.
func (m *move) onEach(fn func()) {
	if m.Phase != forked {
		fn()
		return
	}
	for i := range m.Branches {
		m.onBranch(i, fn)
	}
}

// join turns all branches back if the saga has turned, and leaves the step once they
// have all arrived. Leaving may come to another step that has branches.
func (m *move) join() {
	for m.Phase == forked {
		arrived := joined
		if m.Back {
			arrived = cleared
			m.onEach(m.retreatBranch)
		}
		if slices.ContainsFunc(m.Branches, func(b progress) bool { return b.Phase != arrived }) {
			m.sumUp()
			return
		}
		m.Branches = nil
		if !m.Back {
			m.done()
			m.forward()
			continue
		}
		if slices.ContainsFunc(m.plan.steps[m.at():m.step().next], func(s planStep) bool { return s.undo != nil }) {
			m.log(Undone, "")
		}
		m.backward()
	}
}

// retreatBranch is retreat, with an entry for a wait that ends without a command.
func (m *move) retreatBranch() {
	if m.Phase == sleeping || m.Awaiting && m.Attempt == 0 {
		m.log(Canceled, "")
	}
	m.retreat()
}

// sumUp makes the saga's own progress stand for its branches, so that whatever schedules
// or shows a saga need not know of them.
func (m *move) sumUp() {
	m.rest(forked)
	for _, b := range m.Branches {
		m.Ready = m.Ready || b.Ready
		m.Failures += b.Failures
		if b.Deadline > 0 && (m.Deadline == 0 || b.Deadline < m.Deadline) {
			m.Deadline = b.Deadline
		}
		if b.Problem != "" && (m.Problem == "" || b.Stuck && !m.Stuck) {
			m.Problem = b.Step + ": " + b.Problem
		}
		m.Stuck = m.Stuck || b.Stuck
	}
}

// current returns the progress of each step that the saga is at.
func (s *state) current() []progress {
	if s.Phase == forked {
		return s.Branches
	}
	return []progress{s.progress}
}

// view returns a copy of the state whose current step is one of those that it is at.
func (s *state) view(p progress) *state {
	view := *s
	view.progress = p
	return &view
}
