package consume

import (
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/millrace-go/millrace/internal/wire"
)

type taskState int

const (
	waiting taskState = iota
	out
	// outWithNext is out, and its consumer has asked for the next of its key.
	outWithNext
	// returned was nacked, or settled after a Nack in its key, and waits for the retry.
	returned
	finished
)

// scheduleModel keeps every task for ever, and answers each question by a scan.
type scheduleModel struct {
	schedule
	log   map[*partition][]*task
	end   map[*partition]int64
	state map[*task]taskState
	home  map[*task]*partition
	// due holds the keys for which settle has asked for a retry.
	due []*key
}

func (m *scheduleModel) tasks(p *partition, states ...taskState) (tasks []*task) {
	for _, t := range m.log[p] {
		if slices.Contains(states, m.state[t]) {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// ofKey returns the tasks that have t's key.
func (m *scheduleModel) ofKey(t *task, states ...taskState) []*task {
	return slices.DeleteFunc(m.tasks(m.home[t], states...), func(other *task) bool { return other.record.Key != t.record.Key })
}

func (m *scheduleModel) allOut() (tasks []*task) {
	for _, p := range m.partitions {
		tasks = append(tasks, m.tasks(p, out, outWithNext)...)
	}
	return tasks
}

// startable returns the waiting tasks before which each unfinished task of their key
// is out and has asked for the next.
func (m *scheduleModel) startable(p *partition) (tasks []*task) {
	blocked := map[string]bool{}
	for _, t := range m.tasks(p, waiting, out, returned) {
		if !p.stopped && !blocked[t.record.Key] && m.state[t] == waiting {
			tasks = append(tasks, t)
		}
		blocked[t.record.Key] = true
	}
	return tasks
}

// mustStart leaves out the startable tasks whose key may have had its share of slots.
func (m *scheduleModel) mustStart(p *partition) []*task {
	return slices.DeleteFunc(m.startable(p), func(t *task) bool { return len(m.ofKey(t, outWithNext)) >= reserve-1 })
}

func pick[T any](t *rapid.T, from []T) T {
	if len(from) == 0 {
		t.Skip("nothing to choose from")
	}
	return from[rapid.IntRange(0, len(from)-1).Draw(t, "index")]
}

func (m *scheduleModel) addSome(t *rapid.T) {
	p := pick(t, m.partitions)
	var tasks []*task
	keys := rapid.SampledFrom([]string{"a", "[ab]?", "[a-h]?"}).Draw(t, "keys")
	for range rapid.IntRange(1, 10).Draw(t, "offsets") {
		// Compaction and transactions leave offsets without a task.
		if rapid.IntRange(0, 3).Draw(t, "hole") < 3 {
			tasks = append(tasks, &task{
				record:   wire.Received{Key: rapid.StringMatching(keys).Draw(t, "key")},
				position: kgo.EpochOffset{Offset: m.end[p]},
				cost:     rapid.IntRange(1, 30).Draw(t, "cost"),
			})
		}
		m.end[p]++
	}
	m.add(p, tasks, kgo.EpochOffset{Offset: m.end[p]})
	m.log[p] = append(m.log[p], tasks...)
	for _, added := range tasks {
		m.home[added] = p
	}
}

func (m *scheduleModel) startSome(t *rapid.T) {
	withNext := rapid.Bool().Draw(t, "with next")
	for range rapid.IntRange(1, 10).Draw(t, "starts") {
		free := m.concurrency - len(m.allOut())
		started, previous := m.start()
		for _, p := range m.partitions {
			switch busy := len(m.tasks(p, out, outWithNext)); {
			case len(m.mustStart(p)) == 0:
			case started != nil:
				require.LessOrEqual(t, len(m.tasks(started.key.partition, out, outWithNext)), busy, "a busier partition was served")
			case busy == 0:
				require.Zero(t, free, "an idle partition was left waiting")
			default:
				require.LessOrEqual(t, free, min(m.concurrency/reserve, len(m.partitions)-1), "slots were left unused")
			}
		}
		if started == nil {
			return
		}
		require.True(t, slices.Contains(m.startable(started.key.partition), started), "started out of its key's order")
		if before := m.ofKey(started, outWithNext); len(before) > 0 {
			require.True(t, previous == before[len(before)-1] && previous.key == started.key, "the wrong previous task")
		} else {
			require.True(t, previous == nil, "a previous task that is not out")
		}
		m.state[started] = out
		if withNext {
			m.next(started)
		}
	}
}

func (m *scheduleModel) next(chosen *task) {
	m.allowNext(chosen)
	m.state[chosen] = outWithNext
}

// answer settles the oldest task that is out in some key.
func (m *scheduleModel) answer(acked bool) func(*rapid.T) {
	return func(t *rapid.T) {
		sameKey := m.ofKey(pick(t, m.allOut()), out, outWithNext)
		oldest := sameKey[0]
		m.state[oldest] = returned
		if acked && len(m.ofKey(oldest, returned)) == 1 {
			m.state[oldest] = finished
		}
		mustRetry := m.settle(oldest, acked)
		require.Equal(t, m.state[oldest] == returned && len(sameKey) == 1 && !oldest.key.partition.stopped, mustRetry)
		if mustRetry {
			m.due = append(m.due, oldest.key)
		}
	}
}

func (m *scheduleModel) retryOne(t *rapid.T) {
	k := pick(t, m.due)
	m.due = slices.DeleteFunc(m.due, func(other *key) bool { return other == k })
	for _, again := range m.ofKey(k.first, returned) {
		m.state[again] = waiting
	}
	m.retry(k)
}

func (m *scheduleModel) revoke(t *rapid.T) {
	if p := pick(t, m.partitions); !p.stopped {
		m.stop(p)
	} else if len(m.tasks(p, out, outWithNext)) == 0 {
		m.remove(p)
		m.assign(p.id)
	}
}

func (m *scheduleModel) check(t *rapid.T) {
	require.LessOrEqual(t, len(m.allOut()), m.concurrency)
	costs, total := map[*partition]int{}, 0
	for _, p := range m.partitions {
		unfinished := m.tasks(p, waiting, out, outWithNext, returned)
		switch got := p.committable().Offset; {
		case len(unfinished) > 0:
			require.Equal(t, unfinished[0].position.Offset, got)
		case m.end[p] > 0:
			require.Equal(t, m.end[p], got)
		default:
			require.Negative(t, got)
		}
		keys, orders := map[string]bool{}, map[uint64]bool{}
		for _, task := range unfinished {
			costs[p] += task.cost
			if task.key != nil {
				keys[task.record.Key], orders[task.key.order] = true, true
			}
		}
		require.Len(t, p.keys, len(keys), "a finished key is remembered")
		require.Len(t, orders, len(keys))
		total += costs[p]
	}
	for _, p := range m.partitions {
		require.Equal(t, total > m.budget.limit && costs[p] > m.budget.limit/len(m.partitions), m.full(p))
	}
}

func TestScheduleAgreesWithItsModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &scheduleModel{
			schedule: schedule{concurrency: rapid.IntRange(1, 17).Draw(t, "concurrency"), budget: NewBudget(200)},
			log:      map[*partition][]*task{},
			end:      map[*partition]int64{},
			home:     map[*task]*partition{},
			state:    map[*task]taskState{},
		}
		for id := range rapid.Int32Range(1, 3).Draw(t, "partitions") {
			m.assign(id)
		}
		t.Repeat(map[string]func(*rapid.T){
			"":       m.check,
			"add":    m.addSome,
			"start":  m.startSome,
			"next":   func(t *rapid.T) { m.next(pick(t, m.allOut())) },
			"ack":    m.answer(true),
			"nack":   m.answer(false),
			"retry":  m.retryOne,
			"revoke": m.revoke,
		})

		// Whatever happened, every task that is left can still be finished.
		for _, task := range m.allOut() {
			if m.settle(task, true) {
				m.due = append(m.due, task.key)
			}
		}
		for _, k := range m.due {
			m.retry(k)
		}
		for task, _ := m.start(); task != nil; task, _ = m.start() {
			m.settle(task, true)
		}
		for _, p := range m.partitions {
			require.True(t, p.stopped || p.oldest == nil)
		}
	})
}

// addTasks adds n tasks that take turns over some keys.
func addTasks(s *schedule, p *partition, n, keys int) {
	tasks := make([]*task, n)
	for i := range tasks {
		tasks[i] = &task{record: wire.Received{Key: strconv.Itoa(i % keys)}, position: kgo.EpochOffset{Offset: int64(i)}, cost: 1}
	}
	s.add(p, tasks, kgo.EpochOffset{Offset: int64(n)})
}

// startAll starts all that may, asking for the next each time.
func startAll(s *schedule) (started []*task) {
	for t, _ := s.start(); t != nil; t, _ = s.start() {
		s.allowNext(t)
		started = append(started, t)
	}
	return started
}

func TestPartitionWhoseHandlersHangLeavesSlotsForOthers(t *testing.T) {
	t.Parallel()
	s := &schedule{concurrency: 64, budget: NewBudget(1)}
	hung, healthy := s.assign(0), s.assign(1)
	addTasks(s, hung, 100, 100)
	require.Len(t, startAll(s), 63)
	addTasks(s, healthy, 1, 1)
	require.Len(t, startAll(s), 1)
}

func TestKeyWhoseHandlerHangsLeavesSlotsForOthers(t *testing.T) {
	t.Parallel()
	s := &schedule{concurrency: 64, budget: NewBudget(1)}
	p := s.assign(0)
	addTasks(s, p, 100, 1)
	require.Len(t, startAll(s), 56)
	addTasks(s, p, 5, 5)
	require.Len(t, startAll(s), 4)
}

func TestRetriedTaskWaitsBehindThoseNotYetTried(t *testing.T) {
	t.Parallel()
	s := &schedule{concurrency: 1, budget: NewBudget(1)}
	addTasks(s, s.assign(0), 2, 2)
	failing := startAll(s)[0]
	require.True(t, s.settle(failing, false))
	s.retry(failing.key)
	require.EqualValues(t, 1, startAll(s)[0].position.Offset)
}

func TestTopicsShareOneBudgetAndEachKeepsItsShare(t *testing.T) {
	t.Parallel()
	budget := NewBudget(100)
	stuck, busy := &schedule{budget: budget}, &schedule{budget: budget}
	p, q := stuck.assign(0), busy.assign(0)
	addTasks(stuck, p, 100, 1)
	require.False(t, stuck.full(p))
	addTasks(busy, q, 50, 1)
	require.True(t, stuck.full(p))
	require.False(t, busy.full(q))

	addTasks(busy, q, 1, 1)
	require.True(t, busy.full(q))
	stuck.stop(p)
	stuck.remove(p)
	require.False(t, busy.full(q))
}
