package cursor

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// logModel is PostgreSQL as the cursor sees it: seqs are drawn first, and become
// visible together when their transaction commits, or never.
type logModel struct {
	lastSeq, lastXID int64
	running          map[string]*modelTx
	visible          []int64
	// before holds, for each seq, those that were committed when it was drawn or
	// that its transaction drew earlier.
	before map[int64][]int64

	cursor       Cursor
	saved        Position
	seen         map[int64]bool
	finishSurvey func()
}

type modelTx struct {
	Writer
	seqs []int64
}

func (m *logModel) pick(t *rapid.T) (string, *modelTx) {
	if len(m.running) == 0 {
		t.Skip("no writer")
	}
	name := rapid.SampledFrom(slices.Sorted(maps.Keys(m.running))).Draw(t, "writer")
	return name, m.running[name]
}

func (m *logModel) draw(tx *modelTx) {
	m.lastSeq++
	m.before[m.lastSeq] = slices.Concat(m.visible, tx.seqs)
	tx.seqs = append(tx.seqs, m.lastSeq)
}

func (m *logModel) commit(name string) {
	m.visible = append(m.visible, m.running[name].seqs...)
	slices.Sort(m.visible)
	delete(m.running, name)
}

// startSurvey looks at the writers. The cursor may move on before finishSurvey tells it.
func (m *logModel) startSurvey() {
	running := map[string]Writer{}
	for name, tx := range m.running {
		running[name] = tx.Writer
	}
	high := m.cursor.High
	m.finishSurvey = func() { m.cursor.Survey(running, high) }
}

func (m *logModel) survey() {
	if m.finishSurvey == nil {
		m.startSurvey()
	}
	m.finishSurvey()
	m.finishSurvey = nil
}

func (m *logModel) read(t *rapid.T, limit int) {
	search, mustRun := m.cursor.Plan()
	for _, xid := range mustRun {
		if !slices.ContainsFunc(slices.Collect(maps.Values(m.running)), func(tx *modelTx) bool { return tx.XID == xid }) {
			m.cursor.SearchAllGaps()
			return
		}
	}
	var seqs []int64
	inGaps := 0
	for _, seq := range m.visible {
		inGap := slices.ContainsFunc(search, func(g Gap) bool { return g.From <= seq && seq < g.To })
		if len(seqs) < limit && (inGap || seq > m.cursor.High) {
			if seqs = append(seqs, seq); inGap {
				inGaps++
			}
		}
	}
	for _, seq := range seqs {
		require.False(t, m.seen[seq], "seq %d was read twice", seq)
		for _, earlier := range m.before[seq] {
			require.True(t, m.seen[earlier], "seq %d overtook %d", seq, earlier)
		}
		m.seen[seq] = true
	}
	m.cursor.Advance(seqs, inGaps < limit)
}

func TestCursorReadsEveryCommittedRowOnceAndInOrder(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &logModel{running: map[string]*modelTx{}, before: map[int64][]int64{}, seen: map[int64]bool{}}
		var seenWhenSaved map[int64]bool
		actions := map[string]func(*rapid.T){
			"begin": func(t *rapid.T) {
				tx := &modelTx{}
				m.draw(tx)
				if rapid.Bool().Draw(t, "has xid") {
					m.lastXID++
					tx.XID = m.lastXID
				}
				m.running[fmt.Sprint("3/", m.lastSeq)] = tx
			},
			"write": func(t *rapid.T) {
				_, tx := m.pick(t)
				if m.draw(tx); tx.XID == 0 {
					m.lastXID++
					tx.XID = m.lastXID
				}
			},
			"commit":   func(t *rapid.T) { name, _ := m.pick(t); m.commit(name) },
			"rollback": func(t *rapid.T) { name, _ := m.pick(t); delete(m.running, name) },
			"outlive a restart": func(t *rapid.T) {
				if name, tx := m.pick(t); tx.XID != 0 {
					delete(m.running, name)
					tx.Recovered = true
					m.running[fmt.Sprint("-1/", tx.XID)] = tx
				}
			},
			"start a survey": func(*rapid.T) { m.startSurvey() },
			"survey":         func(*rapid.T) { m.survey() },
			"read":           func(t *rapid.T) { m.read(t, rapid.IntRange(1, 6).Draw(t, "limit")) },
			"idle": func(t *rapid.T) {
				for range 3 {
					m.survey()
					m.read(t, 100)
				}
			},
			"save": func(*rapid.T) { m.saved, seenWhenSaved = m.cursor.Position, maps.Clone(m.seen) },
			"fail over": func(*rapid.T) {
				m.cursor, m.seen = Cursor{Position{High: m.saved.High}}, map[int64]bool{}
				m.finishSurvey = nil
				maps.Copy(m.seen, seenWhenSaved)
				for _, g := range m.saved.Gaps {
					m.cursor.Gaps = append(m.cursor.Gaps, Gap{From: g.From, To: g.To})
				}
			},
			"": func(t *rapid.T) {
				end := int64(0)
				for _, g := range m.cursor.Gaps {
					require.True(t, end < g.From && g.From < g.To && g.To <= m.cursor.High, "gaps %v below %d", m.cursor.Gaps, m.cursor.High)
					end = g.To
				}
			},
		}
		for range 3 {
			t.Repeat(actions)
		}

		for _, name := range slices.Sorted(maps.Keys(m.running)) {
			m.commit(name)
		}
		for range 3 {
			m.survey()
			m.read(t, len(m.visible)+1)
		}
		require.ElementsMatch(t, m.visible, slices.Collect(maps.Keys(m.seen)))
		require.Empty(t, m.cursor.Gaps, "every gap closes once its writers have ended")
	})
}

func TestGapsOfOneLongWriterAreNotSearchedAgain(t *testing.T) {
	t.Parallel()
	var c Cursor
	long := map[string]Writer{"3/1": {XID: 7}}
	for seq := int64(2); seq <= 2000; seq += 2 {
		c.Advance([]int64{seq}, true)
		c.Survey(long, c.High)
	}
	c.Advance(nil, true)
	c.Survey(long, c.High)

	search, running := c.Plan()
	require.Len(t, c.Gaps, 1000)
	require.Empty(t, search)
	require.Equal(t, []int64{7}, running)
}
