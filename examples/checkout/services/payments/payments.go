// Package payments charges and refunds cards through a gateway, and keeps the books.
package payments

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace"
	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
)

// Tables creates the service's tables.
const Tables = `
	CREATE TABLE payments (
		id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		order_id uuid NOT NULL,
		cents    bigint NOT NULL -- negative for a refund
	)`

// Gateway is a card provider. It is outside the database, so what it has done stays
// done when a handler's transaction rolls back. Its calls must have a time limit.
type Gateway interface {
	// Charge takes the money once for each key, however often it is called.
	Charge(ctx context.Context, key, orderID string, p contract.Payment) (chargeID string, err error)
	// Reverse gives back what was charged with this key, if anything, and refuses
	// the key from then on: a charge may still be on its way.
	Reverse(ctx context.Context, key string) error
}

// ErrDeclined is wrapped by a gateway's error when it has taken no money and never will.
var ErrDeclined = errors.New("card declined")

type cashier struct{ gateway Gateway }

// Register adds the service's handlers.
func Register(svc *service.Service, gateway Gateway) error {
	s := cashier{gateway}
	svc.Participant(saga.ParticipantConfig{}, saga.HandleCall(contract.Charge, s.charge), saga.HandleUndo(contract.Refund, s.refund))
	return nil
}

func (s cashier) charge(ctx context.Context, tx pgx.Tx, p contract.Payment) (contract.Receipt, error) {
	// If this attempt dies after the call, the next has the same key and gets the same charge.
	id, err := s.gateway.Charge(ctx, millrace.IdempotencyKey(ctx), saga.ID(ctx), p)
	if errors.Is(err, ErrDeclined) {
		return contract.Receipt{}, saga.Reject("card declined")
	}
	if err != nil {
		return contract.Receipt{}, err
	}
	return contract.Receipt{ChargeID: id}, book(ctx, tx, p.Cents)
}

func (s cashier) refund(ctx context.Context, tx pgx.Tx, p contract.Payment, action saga.PastAction) error {
	// The gateway may have the money even though the charge's transaction never committed.
	if err := s.gateway.Reverse(ctx, action.IdempotencyKey); err != nil || !action.Committed {
		return err
	}
	return book(ctx, tx, -p.Cents)
}

func book(ctx context.Context, tx pgx.Tx, cents int64) error {
	_, err := tx.Exec(ctx, `INSERT INTO payments (order_id, cents) VALUES ($1, $2)`, saga.ID(ctx), cents)
	return err
}
