package saga_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/saga"
)

func TestATimedOutChargeIsRefunded(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Checkout, Order{Item: "book", Cents: 1200})
	s.Succeed("reserve").Timeout("charge")
	require.Equal(t, Payment{Cents: 1200}, saga.Request(s, Refund))
	s.Undo("charge").Undo("reserve").Is(saga.Compensated)
	require.Equal(t, saga.TimedOut, s.Info().Cause)
}

func TestAnUndoHasATimeoutOfItsOwn(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Checkout, Order{}).Succeed("reserve").Timeout("charge")
	require.Equal(t, 30*time.Second+10*time.Minute, s.Info().Deadline.Sub(s.Info().StartedAt))
	s.Undo("charge")
	require.Equal(t, 30*time.Second+time.Minute, s.Info().Deadline.Sub(s.Info().StartedAt))
}

func TestAResultIsKeptInTheData(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Checkout, Order{}).Succeed("reserve")
	saga.Reply(s, Charge, Receipt{PaymentID: "p1"}).Succeed("confirm").Is(saga.Completed)
	require.Equal(t, "p1", s.Data().PaymentID)
}

var shipping = saga.Definition[Order]{Name: "shipping", Version: 1, Steps: []saga.Step[Order]{
	{Name: "reserve", Do: saga.Send(Reserve, Order.stock), Undo: saga.Send(Release, Order.stock)},
	{Name: "charge", Do: saga.Call(Charge, Order.payment, (*Order).paid), Pivot: true},
	{Name: "ship", Do: saga.Send(Reserve, Order.stock), Attempts: 2},
}}

func TestATimedOutStepWithNoUndoGoesTheWayItsParticipantSays(t *testing.T) {
	t.Parallel()
	timedOut := func() *saga.Scenario[Order] {
		return saga.NewScenario(t, shipping, Order{}).Succeed("reserve").Timeout("charge").Is(saga.Running)
	}
	timedOut().Reject("charge", "").Undo("reserve").Is(saga.Compensated)
	require.Empty(t, timedOut().Succeed("charge").Succeed("ship").Is(saga.Completed).Info().Reason)
}

func TestAStepPastThePivotIsOnlyRetried(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, shipping, Order{}).Succeed("reserve").Succeed("charge")
	s.Abort("too late").Timeout("ship").Reject("ship", "no van").Is(saga.Running).Timeout("ship").Is(saga.Stuck)
	require.Equal(t, "no van", s.Info().Problem)
	s.Resume().Succeed("ship").Is(saga.Completed)
}

func TestAScenarioRunsLocalActionsOnRequest(t *testing.T) {
	t.Parallel()
	failure := errors.New("not yet")
	double := saga.Definition[int]{Name: "double", Version: 1, Steps: []saga.Step[int]{
		{Name: "double", Do: saga.Local(func(_ context.Context, _ pgx.Tx, n *int) error { *n *= 2; return failure })},
	}}
	s := saga.NewScenario(t, double, 21).Run(t.Context(), nil, "double").Is(saga.Stuck)
	failure = nil
	require.Equal(t, 42, s.Resume().Run(t.Context(), nil, "double").Is(saga.Completed).Data())
}

type panicking struct{}

func (panicking) Helper()                           {}
func (panicking) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func TestAScenarioFailsWhenTheSagaIsElsewhere(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(panicking{}, Checkout, Order{})
	const history = "; so far:\n\tstarted\n\treserve sent: reserve.v1"
	require.PanicsWithValue(t, `the saga is at "do" of reserve, and not at "do" of charge`+history, func() { s.Succeed("charge") })
	require.PanicsWithValue(t, `the saga is at "do" of reserve, and not at "undo" of reserve`+history, func() { s.Undo("reserve") })
	require.PanicsWithValue(t, "the saga is not waiting on charge.v1"+history, func() { saga.Request(s, Charge) })
	require.PanicsWithValue(t, "the saga is running, not stuck"+history, func() { s.Resume() })
}

func TestADefinitionThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	type steps = []saga.Step[Order]
	send, local := saga.Send(Reserve, Order.stock), saga.Local(confirm)
	await, sleep := saga.Await[Order](Approved, nil), saga.Sleep[Order](time.Hour)
	for want, steps := range map[string]steps{
		"it has 0 steps":        nil,
		"it has no Do":          {{Name: "a"}},
		"Name is empty":         {{Do: send}},
		"no space around it":    {{Name: "a ", Do: send}},
		"the same Name":         {{Name: "a", Do: send}, {Name: "a", Do: send}},
		"its Timeout is 30ns":   {{Name: "a", Do: send, Timeout: 30}},
		"its Timeout is 3.6ms":  {{Name: "a", Do: send, Timeout: 3_600_000}},
		"UndoTimeout is -1s":    {{Name: "a", Do: send, UndoTimeout: -time.Second}},
		"would never run":       {{Name: "a", Do: send, Pivot: true}, {Name: "b", Do: send, Undo: send}},
		"already the Pivot":     {{Name: "a", Do: send, Pivot: true}, {Name: "b", Do: send, Pivot: true}},
		"taking effect late":    {{Name: "a", Do: send, Undo: local}},
		"no result to keep":     {{Name: "a", Do: send, Undo: saga.Call(Charge, Order.payment, (*Order).paid)}},
		"given to Local is nil": {{Name: "a", Do: saga.Local[Order, pgx.Tx](nil)}},
		"needs a Timeout":       {{Name: "a", Do: await}},
		"its own signal":        {{Name: "a", Do: await, Timeout: time.Hour}, {Name: "b", Do: await, Timeout: time.Hour}},
		"nothing to undo":       {{Name: "a", Do: sleep, Undo: send}},
		"an Undo cannot wait":   {{Name: "a", Do: send, Undo: sleep}},
		"its Sleep is 0s":       {{Name: "a", Do: saga.Sleep[Order](0)}},
		"its Sleep is 60ns":     {{Name: "a", Do: saga.Sleep[Order](60)}},
		"belong in the steps":   {{Name: "a", Do: send, All: steps{{Name: "b", Do: send}}}},
		"an All of its own":     {{Name: "a", All: steps{{Name: "b", All: steps{{Name: "c", Do: send}}}}}},
		"the All the Pivot":     {{Name: "a", All: steps{{Name: "b", Do: send, Pivot: true}}}},
		`"a": an earlier step`:  {{Name: "a", All: steps{{Name: "a", Do: send}}}},
		"the Topic of x":        {{Name: "a", Do: saga.Send(saga.Command[Stock, saga.None]{Name: "x"}, Order.stock)}},
	} {
		require.ErrorContains(t, saga.Definition[Order]{Name: "bad", Version: 1, Steps: steps}.Validate(), want)
	}
	require.ErrorContains(t, saga.Definition[Order]{Name: "bad", Steps: Checkout.Steps}.Validate(), "start at 1")
}

func TestUsersTextStaysTextInDiagramsAndTerminals(t *testing.T) {
	t.Parallel()
	odd := saga.Definition[Order]{Name: `a"]<b>`, Version: 1, Steps: Checkout.Steps}
	require.Contains(t, odd.Mermaid(), `start(["a#34;#93;#60;b#62; v1"])`)
	require.Equal(t, 1, strings.Count(shipping.Mermaid(), "retried"))
	require.Equal(t, `a failed: "x"\x1b[2J\n`, saga.Entry{Kind: saga.Failed, Step: "a", Detail: "\"x\"\x1b[2J\n"}.String())
}

func ExampleDefinition_Mermaid() {
	fmt.Print(Checkout.Mermaid())
	// Output:
	// flowchart TD
	//     start(["checkout v1"])
	//     start --> do1["reserve<br>reserve.v1"]
	//     do1 -. rejected .-> compensated
	//     undo1("undo reserve<br>release.v1") --> compensated
	//     do1 -. timed out .-> undo1
	//     do1 --> do2["charge<br>charge.v1"]
	//     do2 -. rejected .-> undo1
	//     undo2("undo charge<br>refund.v1") --> undo1
	//     do2 -. timed out .-> undo2
	//     do2 --> do3["confirm<br>local"]
	//     do3 -. rejected .-> undo2
	//     do3 --> completed([completed])
	//     compensated([compensated])
}
