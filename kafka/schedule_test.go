package kafka

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-go/millrace/internal/wire"
)

type taskState int

const (
	waiting taskState = iota
	running
	resting
	finished
)

// scheduleModel keeps every task for ever, and answers each question by a scan.
type scheduleModel struct {
	schedule
	log   map[*partition][]*task
	state map[*task]taskState
}

func (m *scheduleModel) tasks(p *partition, states ...taskState) (tasks []*task) {
	for _, t := range m.log[p] {
		if slices.Contains(states, m.state[t]) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

func (m *scheduleModel) unfinished(p *partition) []*task {
	return m.tasks(p, waiting, running, resting)
}

func (m *scheduleModel) all(state taskState) (tasks []*task) {
	for _, p := range m.partitions {
		tasks = append(tasks, m.tasks(p, state)...)
	}
	return tasks
}

// startable returns the waiting tasks with nothing of their key unfinished before them.
func (m *scheduleModel) startable(p *partition) (tasks []*task) {
	busy := map[string]bool{}
	for _, t := range m.unfinished(p) {
		if !p.stopped && !busy[t.Key] && m.state[t] == waiting {
			tasks = append(tasks, t)
		}
		busy[t.Key] = true
	}
	return tasks
}

func pick[T any](t *rapid.T, from []T) T {
	if len(from) == 0 {
		t.Skip("nothing to choose from")
	}
	return from[rapid.IntRange(0, len(from)-1).Draw(t, "index")]
}

func (m *scheduleModel) addSome(t *rapid.T) {
	p := pick(t, m.partitions)
	for range rapid.IntRange(1, 8).Draw(t, "records") {
		// Compaction and transaction markers leave holes between offsets.
		offset := int64(rapid.IntRange(0, 2).Draw(t, "hole"))
		if log := m.log[p]; len(log) > 0 {
			offset += log[len(log)-1].Offset + 1
		}
		key := rapid.StringMatching("[a-h]?").Draw(t, "key")
		added := &task{Received: wire.Received{Offset: offset, Key: key}, cost: rapid.IntRange(1, 30).Draw(t, "cost")}
		m.add(p, added)
		m.log[p] = append(m.log[p], added)
	}
}

func (m *scheduleModel) startSome(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "starts") {
		free, started := m.concurrency-len(m.all(running)), m.next()
		for _, p := range m.partitions {
			switch busy := len(m.tasks(p, running)); {
			case len(m.startable(p)) == 0:
			case started != nil:
				require.LessOrEqual(t, len(m.tasks(started.partition, running)), busy, "a busier partition was served")
			case busy == 0:
				require.Zero(t, free, "an idle partition was left waiting")
			default:
				require.LessOrEqual(t, free, min(m.concurrency/8, len(m.partitions)-1), "slots were left unused")
			}
		}
		if started != nil {
			require.True(t, slices.Contains(m.startable(started.partition), started), "started out of its key's order")
			m.state[started] = running
		}
	}
}

func (m *scheduleModel) move(from, to taskState, do func(*task)) func(*rapid.T) {
	return func(t *rapid.T) {
		chosen := pick(t, m.all(from))
		do(chosen)
		m.state[chosen] = to
	}
}

func (m *scheduleModel) revoke(t *rapid.T) {
	if p := pick(t, m.partitions); !p.stopped {
		m.stop(p)
	} else if len(m.tasks(p, running)) == 0 {
		m.remove(p)
		m.assign(p.id)
	}
}

func (m *scheduleModel) check(t *rapid.T) {
	require.LessOrEqual(t, len(m.all(running)), m.concurrency)
	costs, total := map[*partition]int{}, 0
	for _, p := range m.partitions {
		log, unfinished := m.log[p], m.unfinished(p)
		got, ok := p.committable()
		require.Equal(t, len(log) > 0, ok)
		if len(unfinished) > 0 {
			require.Equal(t, unfinished[0].Offset, got.Offset)
		} else if ok {
			require.Equal(t, log[len(log)-1].Offset+1, got.Offset)
		}
		keys := map[string]bool{}
		for _, task := range unfinished {
			costs[p] += task.cost
			keys[task.Key] = true
		}
		require.Len(t, p.lastOfKey, len(keys), "a finished key is remembered")
		total += costs[p]
	}
	for _, p := range m.partitions {
		require.Equal(t, total > m.budget && costs[p] > m.budget/len(m.partitions), m.full(p))
	}
}

func TestScheduleAgreesWithItsModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &scheduleModel{
			schedule: schedule{concurrency: rapid.IntRange(1, 17).Draw(t, "concurrency"), budget: 200},
			log:      map[*partition][]*task{},
			state:    map[*task]taskState{},
		}
		for id := range rapid.Int32Range(1, 3).Draw(t, "partitions") {
			m.assign(id)
		}
		t.Repeat(map[string]func(*rapid.T){
			"":       m.check,
			"add":    m.addSome,
			"start":  m.startSome,
			"ack":    m.move(running, finished, m.finish),
			"nack":   m.move(running, resting, m.rest),
			"wake":   m.move(resting, waiting, m.wake),
			"revoke": m.revoke,
		})

		// Whatever happened, every task that is left can still be finished.
		for _, task := range m.all(resting) {
			m.wake(task)
		}
		for _, task := range m.all(running) {
			m.finish(task)
		}
		for task := m.next(); task != nil; task = m.next() {
			m.finish(task)
		}
		for _, p := range m.partitions {
			require.True(t, p.stopped || p.oldest == nil)
		}
	})
}

func addKeys(s *schedule, p *partition, n int) {
	for i := range n {
		s.add(p, &task{Received: wire.Received{Offset: int64(i), Key: string(rune('A' + i))}})
	}
}

func TestPartitionWhoseHandlersHangLeavesSlotsForOthers(t *testing.T) {
	t.Parallel()
	s := &schedule{concurrency: 64}
	hung, healthy := s.assign(0), s.assign(1)
	addKeys(s, hung, 100)
	for range 63 {
		require.NotNil(t, s.next())
	}
	require.Nil(t, s.next())
	addKeys(s, healthy, 1)
	require.Same(t, healthy, s.next().partition)
}

func TestRetriedTaskWaitsBehindThoseNotYetTried(t *testing.T) {
	t.Parallel()
	s := &schedule{concurrency: 1}
	addKeys(s, s.assign(0), 2)
	failing := s.next()
	s.rest(failing)
	s.wake(failing)
	require.EqualValues(t, 1, s.next().Offset)
}
