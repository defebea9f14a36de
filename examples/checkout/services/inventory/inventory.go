// Package inventory keeps the stock. A unit is free, reserved for an order that is
// under way, or sold.
package inventory

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/inbox"
	"github.com/millrace-go/millrace/saga"
	"github.com/millrace-go/millrace/service"
)

// Tables creates the service's tables.
const Tables = `
	CREATE TABLE stock (
		product  text PRIMARY KEY,
		received integer NOT NULL,
		free     integer NOT NULL,
		reserved integer NOT NULL DEFAULT 0,
		sold     integer NOT NULL DEFAULT 0
	)`

// Register adds the service's handlers.
func Register(svc *service.Service) error {
	svc.Participant(saga.ParticipantConfig{}, saga.Handle(contract.Reserve, reserve), saga.HandleUndo(contract.Release, release))
	svc.Handle("sell", contract.OrderEvents, sell)
	return nil
}

func reserve(ctx context.Context, tx pgx.Tx, items contract.Items) error {
	for _, line := range inLockOrder(items.Lines) {
		tag, err := tx.Exec(ctx, `UPDATE stock SET free = free - $2, reserved = reserved + $2 WHERE product = $1 AND free >= $2`,
			line.Product, line.Quantity)
		if err != nil {
			return err
		}
		if tag.RowsAffected() == 0 {
			return saga.Reject("out of stock: " + line.Product) // rolls back the earlier lines
		}
	}
	return nil
}

func release(ctx context.Context, tx pgx.Tx, items contract.Items, action saga.PastAction) error {
	if !action.Committed {
		return nil // nothing was reserved, and now nothing will be
	}
	return update(ctx, tx, items.Lines, `UPDATE stock SET reserved = reserved - $2, free = free + $2 WHERE product = $1`)
}

func sell(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
	var order contract.OrderEnded
	if err := json.Unmarshal(msg.Payload, &order); err != nil {
		return inbox.Permanent(err)
	}
	if order.Status != contract.Confirmed {
		return nil
	}
	return update(ctx, tx, order.Lines, `UPDATE stock SET reserved = reserved - $2, sold = sold + $2 WHERE product = $1`)
}

func update(ctx context.Context, tx pgx.Tx, lines []contract.Line, statement string) error {
	var batch pgx.Batch
	for _, line := range inLockOrder(lines) {
		batch.Queue(statement, line.Product, line.Quantity)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// inLockOrder keeps two orders for the same products from deadlocking.
func inLockOrder(lines []contract.Line) []contract.Line {
	return slices.SortedFunc(slices.Values(lines), func(a, b contract.Line) int { return strings.Compare(a.Product, b.Product) })
}
