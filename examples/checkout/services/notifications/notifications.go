// Package notifications tells each customer how their order ended. It is an
// ordinary consumer of events, and knows nothing of sagas.
package notifications

import (
	"context"
	"encoding/json"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/service"
)

// Tables creates the service's tables.
const Tables = `
	CREATE TABLE notifications (
		id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		order_id uuid NOT NULL,
		customer text NOT NULL,
		message  text NOT NULL,
		sent_at  timestamptz NOT NULL DEFAULT clock_timestamp()
	)`

// Register adds the service's handler.
func Register(svc *service.Service) error {
	svc.Handle("notify", contract.OrderEvents, notify)
	return nil
}

// notify writes a row, which happens once. An email could be sent twice, unless
// its provider is given millrace.IdempotencyKey(ctx).
func notify(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	var order contract.OrderEnded
	if err := json.Unmarshal(msg.Payload, &order); err != nil {
		return inbox.Permanent(err)
	}
	text := "Your order is " + string(order.Status)
	if order.Reason != "" {
		text += " (" + order.Reason + ")"
	}
	_, err := tx.Exec(ctx, `INSERT INTO notifications (order_id, customer, message) VALUES ($1, $2, $3)`, order.OrderID, order.Customer, text)
	return err
}
