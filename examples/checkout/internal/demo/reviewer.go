package demo

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/saga"
)

// refuseOver is the most cents that the reviewer approves.
const refuseOver = 80_000

// review plays the shop's staff until ctx ends. It sends each decision until the order has ended.
func (d *demo) review(ctx context.Context) error {
	sagas, err := saga.NewStore(d.box.Pool, d.box.Schema)
	for err == nil && pause.For(ctx, 200*time.Millisecond) {
		err = d.reviewPending(ctx, sagas)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (d *demo) reviewPending(ctx context.Context, sagas *saga.Store) error {
	type order struct {
		ID    string
		Cents int64
	}
	rows, _ := d.box.Pool.Query(ctx, `SELECT id::text, cents FROM orders WHERE status = 'pending' AND cents > $1`, orders.LargeCents)
	large, err := pgx.CollectRows(rows, pgx.RowToStructByPos[order])
	if err != nil {
		return err
	}
	for _, o := range large {
		err := pgx.BeginFunc(ctx, d.box.Pool, func(tx pgx.Tx) error {
			return orders.Reviewed.Send(ctx, sagas, tx, orders.SagaName, o.ID, orders.Review{Approved: o.Cents <= refuseOver})
		})
		if err != nil && !errors.Is(err, saga.ErrMovedOn) {
			return err
		}
	}
	return nil
}
