package saga

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/outbox"
)

// world is one saga, its participant and a network that may delay, repeat and lose
// anything. It uses the real transitions, step records and wire format.
type world struct {
	t     *rapid.T
	def   Definition[[]int]
	plan  *plan
	state state
	now   time.Duration
	// skew is how far the participant's clock is ahead.
	skew time.Duration

	commands, replies []*message.Message
	// wakes can be delayed like any message, but never overtake a reply that came before them.
	wakes []sentWake
	// answered has the steps whose action was accepted or rejected before its deadline, or
	// whose signal was taken.
	// deadlines has each action's deadline.
	answered  map[string]bool
	deadlines map[string]time.Duration
	// next is the first of the replies that the orchestrator has not read in order.
	next    int
	claimed map[string]bool
	steps   map[uuid.UUID]*stepRecord

	// healthy: nothing fails any more. missing: the definition is not deployed.
	healthy, missing bool
	effects          []effect
	// awaits are the steps that await a signal, and undone has the stage of each undo.
	awaits, undone []int
	ends           []Outcome
	mustCompensate bool
}

type sentWake struct {
	msg *message.Message
	// behind is how many replies are ahead of it on the topic.
	behind int
}

var epoch = time.Unix(0, 0)

type effect struct {
	// stage counts the steps before it, with an All as one.
	stage int
	// wanted: it is not skipped, and does something.
	wanted, pastPivot bool
	done, undone      bool
	key               string
}

func newWorld(t *rapid.T) *world {
	w := &world{t: t, claimed: map[string]bool{}, steps: map[uuid.UUID]*stepRecord{}}
	w.answered, w.deadlines = map[string]bool{}, map[string]time.Duration{}
	w.skew = rapid.SampledFrom([]time.Duration{0, 0, time.Hour, -time.Hour}).Draw(t, "skew")
	w.def = Definition[[]int]{Name: "s", Version: 1, OnEnd: func(_ context.Context, _ pgx.Tx, _ []int, o Outcome) error {
		err := w.fate()
		if err == nil {
			w.ends = append(w.ends, o)
		}
		return err
	}}
	stages := rapid.IntRange(1, 4).Draw(t, "stages")
	pivot := stages - rapid.IntRange(0, stages).Draw(t, "pivot from the end")
	for stage := range stages {
		step := w.drawStep(stage, stage > pivot, rapid.SampledFrom([]int{0, 0, 0, 1, 2, 3}).Draw(t, "branches"), false)
		step.Pivot = stage == pivot
		w.def.Steps = append(w.def.Steps, step)
	}
	var err error
	w.plan, err = w.def.plan()
	require.NoError(t, err)
	w.state = w.plan.begin("id", uuid.UUID{1}, epoch, "replies", []byte("[]"))
	w.receive(wake{})
	return w
}

const nap = 45 * time.Second

// drawStep adds an effect for the step and then for each of its branches, as the plan orders them.
func (w *world) drawStep(stage int, pastPivot bool, branches int, inSkipped bool) Step[[]int] {
	i := len(w.effects)
	step := Step[[]int]{Name: fmt.Sprint("s/", i), Attempts: 2}
	step.Timeout = rapid.SampledFrom([]time.Duration{time.Minute, time.Minute, 30 * time.Second}).Draw(w.t, "timeout")
	condition := rapid.SampledFrom([]string{"", "", "", "", "true", "false"}).Draw(w.t, "condition")
	if condition != "" {
		step.If = func([]int) bool {
			if w.fate() != nil {
				panic("cannot tell")
			}
			return condition == "true"
		}
	}
	kind := rapid.SampledFrom([]string{"call", "call", "call", "call", "local", "await", "await", "sleep"}).Draw(w.t, "kind")
	skipped := inSkipped || condition == "false"
	w.effects = append(w.effects, effect{stage: stage, pastPivot: pastPivot, wanted: !skipped && branches == 0 && kind != "sleep"})
	for range branches {
		step.All = append(step.All, w.drawStep(stage, pastPivot, 0, skipped))
	}

	cmd, request := Command[int, int]{Name: fmt.Sprint("c", i), Topic: "t"}, func([]int) int { return i }
	switch {
	case branches > 0:
	case kind == "call":
		step.Undo = Send(cmd, request)
		step.Do = Call(cmd, request, func(data *[]int, result int) {
			*data = append(*data, result)
			if w.fate() != nil {
				panic("cannot keep it")
			}
		})
	case kind == "local":
		step.Undo = Send(cmd, request)
		step.Do = Local(func(ctx context.Context, _ pgx.Tx, data *[]int) error {
			*data = append(*data, i)
			return w.do(i, millrace.IdempotencyKey(ctx))
		})
		if rapid.Bool().Draw(w.t, "local undo") {
			step.Undo = Local(func(context.Context, pgx.Tx, *[]int) error { return w.undo(i, PastAction{true, w.effects[i].key}) })
		}
	case kind == "await":
		w.awaits = append(w.awaits, i)
		step.Do = Await(Signal[int]{Name: step.Name}, func(data *[]int, value int) error {
			*data = append(*data, value)
			return w.do(i, "")
		})
	default:
		step.Do = Sleep[[]int](nap)
	}
	if pastPivot || rapid.IntRange(0, 3).Draw(w.t, "no undo") == 3 {
		step.Undo = Action[[]int]{}
	}
	return step
}

func (w *world) fate() error {
	if w.healthy {
		return nil
	}
	return rapid.SampledFrom([]error{nil, nil, nil, nil, errors.New("broken"), Reject("no")}).Draw(w.t, "fate")
}

// The checks in do and undo use Errorf, since the driver would recover a Fatalf.
func (w *world) do(i int, key string) error {
	e := &w.effects[i]
	early := slices.ContainsFunc(w.effects, func(other effect) bool { return other.stage < e.stage && other.wanted && !other.done })
	if !e.wanted || early || e.done || e.undone || e.key != "" && e.key != key || w.state.Finished {
		w.t.Errorf("step %d ran with key %s after %+v, in a saga that is %s", i, key, w.effects, w.state.status())
	}
	err := w.fate()
	e.key, e.done = key, err == nil
	return err
}

func (w *world) undo(i int, action PastAction) error {
	e := &w.effects[i]
	if !e.wanted || e.undone || action.Committed != e.done || e.key != "" && e.key != action.IdempotencyKey {
		w.t.Errorf("undo %d was told %+v after %+v", i, action, *e)
	}
	err := w.fate()
	if err == nil {
		e.undone, w.undone = true, append(w.undone, e.stage)
	}
	return err
}

func onWire(e outbox.Event) *message.Message {
	msg := message.NewMessage(outbox.NewID(), e.Payload)
	msg.Metadata = e.Headers
	msg.Metadata[millrace.MetaType] = e.Type
	return msg
}

func (w *world) receive(in input) {
	before := w.state.status()
	if w.missing && !w.state.Finished {
		w.state.hold(in, w.now, "missing")
	} else {
		d := driver{plan: w.plan, state: &w.state, now: func() time.Duration { return w.now }, policy: retry.Policy{MaxAttempts: 2, MinBackoff: 1, MaxBackoff: 1}}
		d.local = func(_ *state, work func(context.Context, any) error) (failure, fatal error) {
			return work(context.Background(), nil), nil
		}
		require.NoError(w.t, d.receive(in))
		for _, c := range d.sent {
			w.commands = append(w.commands, onWire(c.event()))
			if sent, _ := parseToken(c.token); c.kind == doing {
				w.deadlines[sent.Step] = w.now + w.plan.steps[w.plan.index(sent.Step)].timeout
			}
		}
		require.False(w.t, before.Finished() && (w.state.status() != before || len(d.sent) > 0), "a finished saga moved")
	}
	raw, extension, err := w.state.marshal()
	require.NoError(w.t, err)
	w.state = state{ID: w.state.ID, StartedAt: epoch, Data: w.state.Data, Signals: w.state.Signals}
	require.NoError(w.t, json.Unmarshal([]byte(raw), &w.state))
	require.NoError(w.t, json.Unmarshal([]byte(cmp.Or(extension, "{}")), &w.state.extension))

	r := record{state: w.state}
	_, due := r.schedule(time.Hour)
	require.True(w.t, due >= 0 || r.status() == Stuck && r.Problem != "", "the saga is stranded: %s", raw)
}

func (w *world) deliverCommand(msg *message.Message) {
	c, err := parseCommand(msg)
	require.NoError(w.t, err)
	if w.claimed[msg.UUID] {
		return
	}
	if w.steps[c.key] == nil {
		w.steps[c.key] = &stepRecord{state: stepOpen}
	}
	sent, _ := parseToken(c.token)
	a, err := w.steps[c.key].respond(c, epoch.Add(w.now+w.skew), 0, func(action PastAction) ([]byte, error) {
		i, _ := strconv.Atoi(string(c.payload))
		if c.kind == undoing {
			return nil, w.undo(i, action)
		}
		if w.skew == 0 && w.now > w.deadlines[sent.Step] && !w.effects[i].pastPivot {
			w.t.Errorf("step %d ran after its deadline", i)
		}
		return c.payload, w.do(i, c.key.String())
	})
	if err != nil {
		w.replies = append(w.replies, onWire(c.replyEvent(answer{Verdict: expired, Retrying: true, Reason: err.Error()})))
		return
	}
	w.claimed[msg.UUID] = true
	w.replies = append(w.replies, onWire(c.replyEvent(a)))
	if c.kind == doing && a.Verdict != expired && w.now < w.deadlines[sent.Step] {
		w.answered[sent.Step] = true
	}
}

// signal does what the SQL function does.
func (w *world) signal(step int) {
	s, name := &w.state, w.plan.names[step]
	isIt := func(signal storedSignal) bool { return signal.Name == name }
	if s.Takes[name] && !slices.ContainsFunc(s.Signals[s.SignalsSeen:], isIt) {
		s.Signals = append(s.Signals, storedSignal{name, strconv.Itoa(step)})
		w.answered[name] = true
	}
	stillWanted := w.effects[step].wanted && !w.effects[step].done && !s.Back
	require.False(w.t, stillWanted && !w.answered[name], "the signal for %s was refused: %v", name, s.History)
}

func (w *world) deliverReply(msg *message.Message) {
	_, in, err := parseInput(msg)
	require.NoError(w.t, err)
	w.receive(in)
}

// pick favours the newest. Messages stay on the network, so any can come late, twice or never.
func (w *world) pick(from []*message.Message, deliver func(*message.Message)) {
	if len(from) > 0 {
		deliver(from[len(from)-1-rapid.IntRange(0, len(from)-1).Draw(w.t, "age")])
	}
}

// passDeadline lets time pass until the saga is due, and sends a wake as the watcher does.
func (w *world) passDeadline() {
	w.now = max(w.now, w.state.Deadline)
	due := w.state.deadlineAt()
	if w.state.Deadline == 0 || w.state.hasPendingWork() || w.state.Missing != "" {
		due = epoch.Add(w.now)
	}
	w.wakes = append(w.wakes, sentWake{onWire(wakeEvent("replies", ref{"s", "id"}, wake{due})), len(w.replies)})
}

func (w *world) deliverWake(sent sentWake) {
	for ; w.next < sent.behind; w.next++ {
		w.deliverReply(w.replies[w.next])
	}
	w.deliverReply(sent.msg)
}

func (w *world) expire() {
	w.passDeadline()
	w.deliverWake(w.wakes[len(w.wakes)-1])
}

func (w *world) act(action string) {
	switch s := &w.state; action {
	case "exchange":
		w.pick(w.commands, w.deliverCommand)
		w.pick(w.replies, w.deliverReply)
	case "command":
		w.pick(w.commands, w.deliverCommand)
	case "reply":
		w.pick(w.replies, w.deliverReply)
	case "deadline":
		w.expire()
	case "outage":
		w.pick(w.commands, w.deliverCommand)
		w.passDeadline()
	case "old wake":
		if len(w.wakes) > 0 {
			w.deliverWake(rapid.SampledFrom(w.wakes).Draw(w.t, "wake"))
		}
	case "unnamed wake":
		w.receive(wake{})
	case "signal":
		if len(w.awaits) > 0 {
			w.signal(rapid.SampledFrom(w.awaits).Draw(w.t, "signal"))
		}
	case "resume":
		s.Resume = s.Stuck
	case "new consumer":
		clear(w.claimed)
	case "deploy":
		w.missing = !w.missing
	case "abort":
		if !s.NoReturn && !s.Back {
			step := w.plan.steps[w.plan.index(s.Step)]
			mayProveDone := s.Attempt > 0 || s.Phase == canceling
			mayProveDone = mayProveDone && step.undo == nil && (step.pivot || step.next == len(w.effects))
			s.Abort, w.mustCompensate = "stop", w.mustCompensate || !mayProveDone
		}
	}
}

// heal loses the commands that are on their way, and from then on delivers everything.
func (w *world) heal() {
	w.healthy, w.missing = true, false
	commands, replies := len(w.commands), len(w.replies)
	for range 300 {
		switch {
		case w.state.Finished:
			return
		case commands < len(w.commands):
			w.deliverCommand(w.commands[commands])
			commands++
		case replies < len(w.replies):
			w.deliverReply(w.replies[replies])
			replies++
		default:
			for _, i := range w.awaits {
				w.signal(i)
			}
			w.state.Resume = w.state.Stuck
			w.expire()
		}
	}
	w.t.Fatalf("the saga never finished: %+v", w.state)
}

func TestEverySagaEndsCompletedOrFullyCompensatedInAnyInterleaving(t *testing.T) {
	t.Parallel()
	actions := rapid.SliceOfN(rapid.SampledFrom([]string{
		"exchange", "deadline", "exchange", "command", "reply", "exchange", "outage", "old wake", "outage",
		"unnamed wake", "resume", "deploy", "abort", "new consumer", "signal", "signal", "command",
	}), 4, 60)
	seen := map[EntryKind]bool{}
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			w := newWorld(t)
			for _, action := range actions.Draw(t, "actions") {
				w.act(action)
			}
			w.heal()
			for _, msg := range w.commands {
				w.deliverCommand(msg)
			}
			for _, msg := range w.replies {
				w.deliverReply(msg)
			}
			w.audit()
			for _, e := range w.state.History {
				seen[e.Kind] = true
			}
		}
	})
	require.Len(t, seen, 20, "every kind of thing must have happened: %v", seen)
}

func (w *world) audit() {
	require.Equal(w.t, []Outcome{w.state.outcome()}, w.ends)
	if end := w.ends[0]; end.Cause == TimedOut {
		require.False(w.t, w.answered[end.Step], "it turned back although the reply was in time: %v", w.state.History)
	}
	asleep := map[string]time.Duration{}
	for _, e := range w.state.History {
		if e.Kind == Sleeping {
			asleep[e.Step] = e.After + nap
		}
		require.False(w.t, e.Kind == Done && e.After < asleep[e.Step], "a timer ended early: %v", w.state.History)
	}
	if w.state.status() == Completed {
		require.False(w.t, w.mustCompensate, "an abort was lost")
		var wanted []int
		for i, e := range w.effects {
			require.True(w.t, e.done == e.wanted && !e.undone, "step %d: %+v", i, e)
			if e.wanted {
				wanted = append(wanted, i)
			}
		}
		data, err := decode[[]int]("data", w.state.Data)
		require.NoError(w.t, err)
		require.ElementsMatch(w.t, wanted, data, "each result is kept once")
		return
	}
	require.Contains(w.t, []EntryKind{Rejected, TimedOut, Aborted}, w.ends[0].Cause)
	for i, e := range w.effects {
		step := w.plan.steps[i]
		require.False(w.t, e.pastPivot && e.done, "step %d is past the pivot, and was done", i)
		if step.undo != nil {
			require.True(w.t, !e.done || e.undone, "step %d was left done", i)
		} else if step.pivot || step.next == len(w.effects) {
			require.False(w.t, e.done, "step %d cannot be undone, and was done", i)
		}
	}
	require.True(w.t, slices.IsSortedFunc(w.undone, func(a, b int) int { return b - a }), "undone out of order: %v", w.undone)
}

func TestAnExpiredCommandIsNeverRunOnAForgottenStep(t *testing.T) {
	t.Parallel()
	for kind := range stateOnSuccess {
		m := stepRecord{state: stepOpen}
		a, err := m.respond(&command{kind: kind, expires: time.Unix(1, 0)}, time.Unix(2, 0), 0, nil)
		require.NoError(t, err)
		require.Equal(t, expired, a.Verdict)
		require.Equal(t, stepOpen, m.state)
	}
}

func TestALongHistoryKeepsItsBeginningAndItsEnd(t *testing.T) {
	t.Parallel()
	var s state
	for i := range time.Duration(2 * maxEntries) {
		s.note(i, Failed, "")
	}
	require.Len(t, s.History, maxEntries)
	require.EqualValues(t, firstEntries-1, s.History[firstEntries-1].After)
	require.EqualValues(t, 2*maxEntries-1, s.History[maxEntries-1].After)
}
