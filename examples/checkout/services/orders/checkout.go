package orders

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/outbox"
	"github.com/millrace-go/millrace/saga"
)

// SagaName is what the checkout sagas are stored under. Each has its order's id.
const SagaName = "checkout"

// LargeCents is the most that an order can be worth without a review.
const LargeCents = 50_000

// Reviewed is the signal that a large order waits for, with its stock held and its card not yet charged.
var Reviewed = saga.Signal[Review]{Name: "reviewed.v1"}

// Review is what the shop's staff make of a large order.
type Review struct {
	Approved bool `json:"approved"`
}

// order is the saga's data.
type order struct {
	Customer string          `json:"customer"`
	Lines    []contract.Line `json:"lines"`
	Card     string          `json:"card"`
	Cents    int64           `json:"cents"`
	ChargeID string          `json:"charge_id,omitempty"`
}

func (o order) items() contract.Items     { return contract.Items{Lines: o.Lines} }
func (o order) payment() contract.Payment { return contract.Payment{Card: o.Card, Cents: o.Cents} }
func (o *order) paid(r contract.Receipt)  { o.ChargeID = r.ChargeID }
func (o order) isLarge() bool             { return o.Cents > LargeCents }

func (o *order) reviewed(r Review) error {
	if !r.Approved {
		return saga.Reject("refused in review")
	}
	return nil
}

func (s *Service) define(chargeTimeout time.Duration) saga.Definition[order] {
	return saga.Definition[order]{Name: SagaName, Version: 1, OnEnd: s.end, Steps: []saga.Step[order]{
		{
			Name: "reserve",
			Do:   saga.Send(contract.Reserve, order.items),
			Undo: saga.Send(contract.Release, order.items),
		},
		{Name: "review", If: order.isLarge, Do: saga.Await(Reviewed, (*order).reviewed), Timeout: 48 * time.Hour},
		{
			Name:        "charge",
			Do:          saga.Call(contract.Charge, order.payment, (*order).paid),
			Undo:        saga.Send(contract.Refund, order.payment),
			Timeout:     chargeTimeout,
			UndoTimeout: 10 * time.Minute, // a refund is worth waiting for through a long outage
		},
		{Name: "confirm", Do: saga.Local(confirm), Pivot: true},
	}}
}

func confirm(ctx context.Context, tx pgx.Tx, o *order) error {
	_, err := tx.Exec(ctx, `UPDATE orders SET status = $2, charge_id = $3 WHERE id = $1`, saga.ID(ctx), contract.Confirmed, o.ChargeID)
	return err
}

// end runs in the transaction that finishes the saga, so each order is announced once.
func (s *Service) end(ctx context.Context, tx pgx.Tx, o order, outcome saga.Outcome) error {
	ended := contract.OrderEnded{OrderID: outcome.ID, Customer: o.Customer, Lines: o.Lines, Status: contract.Confirmed}
	if outcome.Status == saga.Compensated {
		ended.Status, ended.Reason = contract.Canceled, outcome.Reason
		if outcome.Cause == saga.TimedOut {
			ended.Reason = "timed out"
		}
		if _, err := tx.Exec(ctx, `UPDATE orders SET status = $2, reason = $3 WHERE id = $1`, ended.OrderID, ended.Status, ended.Reason); err != nil {
			return err
		}
	}
	payload, err := json.Marshal(ended)
	if err != nil {
		return err
	}
	return s.events.Add(ctx, tx, outbox.Event{Topic: contract.OrderEvents, Key: ended.OrderID, Type: "order.ended", Version: 1, Payload: payload})
}
