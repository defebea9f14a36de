package shop

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/saga"
)

// Order is a saga's data. Some ids make a step fail: see the handlers.
type Order struct {
	ID    string
	Shelf string
}

var (
	reserve = saga.Command[Order, string]{Name: "reserve", Topic: Commands}
	release = saga.Command[Order, saga.None]{Name: "release", Topic: Commands}
	charge  = saga.Command[Order, saga.None]{Name: "charge", Topic: Commands}
	refund  = saga.Command[Order, saga.None]{Name: "refund", Topic: Commands}
)

// Order has steps that do not time out during the upgrade.
func (s *Shop) Order() saga.Definition[Order] { return s.definition("order", 24*time.Hour) }

// RushOrder has steps that do.
func (s *Shop) RushOrder() saga.Definition[Order] { return s.definition("rush", time.Hour) }

func (s *Shop) definition(name string, timeout time.Duration) saga.Definition[Order] {
	whole := func(o Order) Order { return o }
	return saga.Definition[Order]{
		Name: name, Version: 1,
		Steps: []saga.Step[Order]{
			{Name: "reserve", Timeout: timeout, Undo: saga.Send(release, whole), Do: saga.Call(reserve, whole, func(o *Order, shelf string) { o.Shelf = shelf })},
			{Name: "charge", Timeout: timeout, Undo: saga.Send(refund, whole), Do: saga.Send(charge, whole)},
			{Name: "ship", Do: saga.Local(s.ship)},
		},
		OnEnd: func(ctx context.Context, tx pgx.Tx, o Order, outcome saga.Outcome) error {
			return record(ctx, tx, o.ID, string(outcome.Status))
		},
	}
}

func (s *Shop) ship(ctx context.Context, tx pgx.Tx, o *Order) error {
	if s.faulty && o.ID == "stuck" {
		return errors.New("there is no van")
	}
	return record(ctx, tx, o.ID, "ship from "+o.Shelf)
}

func (s *Shop) commandHandlers() []saga.Handler {
	undo := func(what string) func(context.Context, pgx.Tx, Order, saga.PastAction) error {
		return func(ctx context.Context, tx pgx.Tx, o Order, action saga.PastAction) error {
			return record(ctx, tx, o.ID, fmt.Sprintf("%s, committed=%t", what, action.Committed))
		}
	}
	return []saga.Handler{
		saga.HandleCall(reserve, func(ctx context.Context, tx pgx.Tx, o Order) (string, error) {
			return "shelf 7", record(ctx, tx, o.ID, "reserve")
		}),
		saga.Handle(charge, func(ctx context.Context, tx pgx.Tx, o Order) error {
			switch {
			case o.ID == "undo-on-topic":
				return saga.Reject("the card is declined")
			case o.ID == "overdue":
				return inbox.Permanent(errors.New("the card cannot be read"))
			case o.ID == "command-stored" && s.faulty:
				return errors.New("the bank is busy")
			}
			return record(ctx, tx, o.ID, "charge")
		}),
		saga.HandleUndo(release, undo("release")),
		saga.HandleUndo(refund, undo("refund")),
	}
}
