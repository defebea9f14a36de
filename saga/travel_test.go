package saga_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/millrace-go/millrace/middleware"
	"github.com/millrace-go/millrace/saga"
)

// The travel booking of the manual.

type (
	Booking struct {
		City     string
		Cents    int
		NeedsCar bool
		Departs  time.Time
		Seat     string
		Approver string
	}
	Stay     struct{ City string }
	Ticket   struct{ Seat string }
	Approval struct {
		By string
		OK bool
	}
)

var (
	BookFlight   = saga.Command[Stay, Ticket]{Name: "book-flight.v1", Topic: "travel"}
	CancelFlight = saga.Command[Stay, saga.None]{Name: "cancel-flight.v1", Topic: "travel"}
	BookHotel    = saga.Command[Stay, saga.None]{Name: "book-hotel.v1", Topic: "travel"}
	CancelHotel  = saga.Command[Stay, saga.None]{Name: "cancel-hotel.v1", Topic: "travel"}
	BookCar      = saga.Command[Stay, saga.None]{Name: "book-car.v1", Topic: "travel"}
	CancelCar    = saga.Command[Stay, saga.None]{Name: "cancel-car.v1", Topic: "travel"}
)

var Approved = saga.Signal[Approval]{Name: "approved.v1"}

var Trip = saga.Definition[Booking]{Name: "trip", Version: 1, Steps: []saga.Step[Booking]{
	{Name: "book", All: []saga.Step[Booking]{
		{Name: "flight", Do: saga.Call(BookFlight, Booking.stay, (*Booking).ticketed), Undo: saga.Send(CancelFlight, Booking.stay)},
		{Name: "hotel", Do: saga.Send(BookHotel, Booking.stay), Undo: saga.Send(CancelHotel, Booking.stay)},
		{Name: "car", If: Booking.needsCar, Do: saga.Send(BookCar, Booking.stay), Undo: saga.Send(CancelCar, Booking.stay)},
	}},
	{Name: "approve", If: Booking.isLarge, Do: saga.Await(Approved, (*Booking).approved), Timeout: 48 * time.Hour},
	{Name: "cool-off", Do: saga.SleepUntil(Booking.weekBefore)},
	{Name: "charge", Do: saga.Send(Charge, Booking.payment), Undo: saga.Send(Refund, Booking.payment)},
}}

func (b Booking) isLarge() bool         { return b.Cents > 500_000 }
func (b Booking) weekBefore() time.Time { return b.Departs.AddDate(0, 0, -7) }

func (b *Booking) approved(a Approval) error {
	if !a.OK {
		return saga.Reject("declined by " + a.By)
	}
	b.Approver = a.By
	return nil
}

func (b Booking) needsCar() bool     { return b.NeedsCar }
func (b Booking) stay() Stay         { return Stay{b.City} }
func (b Booking) payment() Payment   { return Payment{b.Cents} }
func (b *Booking) ticketed(t Ticket) { b.Seat = t.Seat }

func TestADeclinedTripIsCanceled(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Trip, Booking{City: "Oslo", Cents: 900_000})
	s.Succeed("hotel").Succeed("flight")
	saga.Deliver(s, Approved, Approval{By: "finance", OK: false})
	s.Undo("flight").Undo("hotel").Is(saga.Compensated)
	require.Equal(t, "declined by finance", s.Info().Reason)
}

func TestATripKeepsAnEarlyApprovalAndSleepsUntilItsTime(t *testing.T) {
	t.Parallel()
	departs := time.Now().AddDate(0, 1, 0)
	s := saga.NewScenario(t, Trip, Booking{City: "Oslo", Cents: 900_000, NeedsCar: true, Departs: departs})
	require.Equal(t, Stay{"Oslo"}, saga.Request(s, BookHotel))
	saga.Deliver(s, Approved, Approval{By: "finance", OK: true})
	saga.Reply(s, BookFlight, Ticket{"12A"}).Succeed("car").Succeed("hotel")
	require.WithinDuration(t, departs.AddDate(0, 0, -7), s.Info().Deadline, time.Millisecond)
	s.Wake("cool-off").Succeed("charge").Is(saga.Completed)
	require.Equal(t, [2]string{"12A", "finance"}, [2]string{s.Data().Seat, s.Data().Approver})
}

func TestAParallelStepThatTimesOutUndoesThoseDoneAndThoseOnTheirWay(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Trip, Booking{NeedsCar: true})
	s.Succeed("hotel").Fail("flight", errors.New("no route to the airline")).Timeout("flight").Is(saga.Compensating)
	require.Equal(t, "no reply to book-flight.v1 in 1m0s; its handler last failed with: no route to the airline", s.Info().Reason)
	s.Undo("car")
	var states []string
	for _, step := range s.Info().Parallel {
		states = append(states, step.Name+" "+step.State)
	}
	require.Equal(t, []string{"flight undoing", "hotel undoing", "car turned back"}, states)
	s.Undo("hotel").Undo("flight").Is(saga.Compensated)
}

func TestAnApprovalThatNeverComesTurnsTheTripBack(t *testing.T) {
	t.Parallel()
	s := saga.NewScenario(t, Trip, Booking{Cents: 900_000}).Succeed("flight").Succeed("hotel")
	require.Equal(t, []string{"approved.v1"}, s.Info().Signals)
	s.Timeout("approve").Undo("flight").Undo("hotel").Is(saga.Compensated)
	require.Equal(t, "no signal approved.v1 in 48h0m0s", s.Info().Reason)
	require.Empty(t, s.Info().Signals)
}

func approve(ctx context.Context, trips *saga.Orchestrator, tx pgx.Tx, id string, approval Approval) (tooLate bool, _ error) {
	err := Approved.Send(ctx, trips, tx, Trip.Name, id, approval)
	if errors.Is(err, saga.ErrMovedOn) {
		return true, nil
	}
	return false, err
}

func approveOnDecision(once *middleware.Once, trips *saga.Orchestrator) message.NoPublishHandlerFunc {
	return once.Handle(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
		var approval Approval
		if err := json.Unmarshal(msg.Payload, &approval); err != nil {
			return err
		}
		return Approved.Send(ctx, trips, tx, Trip.Name, msg.Metadata["trip"], approval)
	})
}

func ExampleDefinition_Mermaid_parallel() {
	fmt.Print(Trip.Mermaid())
	// Output:
	// flowchart TD
	//     start(["trip v1"])
	//     subgraph do1["book"]
	//         do1_1["flight<br>book-flight.v1"]
	//         do1_2["hotel<br>book-hotel.v1"]
	//         do1_3["car (if needed)<br>book-car.v1"]
	//     end
	//     start --> do1
	//     subgraph undo1["undo book"]
	//         undo1_1["undo flight<br>cancel-flight.v1"]
	//         undo1_2["undo hotel<br>cancel-hotel.v1"]
	//         undo1_3["undo car<br>cancel-car.v1"]
	//     end
	//     undo1 --> compensated
	//     do1 -. any rejected or timed out .-> undo1
	//     do1 --> if2{"approve?"}
	//     if2 -- yes --> do2["approve<br>await approved.v1"]
	//     do2 -. rejected or timed out .-> undo1
	//     do2 --> do3["cool-off<br>sleep until a time"]
	//     if2 -- no --> do3
	//     do3 --> do4["charge<br>charge.v1"]
	//     do4 -. rejected .-> undo1
	//     undo4("undo charge<br>refund.v1") --> undo1
	//     do4 -. timed out .-> undo4
	//     do4 --> completed([completed])
	//     compensated([compensated])
}
