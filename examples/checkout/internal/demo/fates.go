package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/examples/checkout/services/orders"
	"github.com/millrace-go/millrace/internal/pause"
	"github.com/millrace-go/millrace/saga"
)

// showFates places one order for each way in which an order can end.
func (d *demo) showFates(ctx context.Context) error {
	tea, mug := contract.Line{Product: "tea", Quantity: 2}, contract.Line{Product: "mug", Quantity: 1}
	heading(d.out, "One order of each fate")
	for _, req := range []orders.Request{
		{Lines: []contract.Line{tea, mug}, Card: goodCard},
		{Lines: []contract.Line{tea, {Product: "teapot", Quantity: d.teapots() + 1}}, Card: goodCard},
		{Lines: []contract.Line{{Product: "mug", Quantity: 70}}, Card: goodCard},
		{Lines: []contract.Line{mug}, Card: declinedCard},
		{Lines: []contract.Line{tea}, Card: slowCard},
	} {
		order, err := d.shoppers.place(ctx, req, 2)
		if err == nil {
			err = d.showTimeline(ctx, order, req.Card)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// showTimeline prints the saga's history as it grows, and then what the other
// services' tables say.
func (d *demo) showTimeline(ctx context.Context, order orders.View, card string) error {
	sagas, err := saga.NewStore(d.box.Pool, d.box.Schema)
	if err != nil {
		return err
	}
	var lines []string
	for _, line := range order.Lines {
		lines = append(lines, fmt.Sprint(line.Quantity, " ", line.Product))
	}
	fmt.Fprintf(d.out, "\n  %s for %s, with the card %q\n", strings.Join(lines, " + "), money(order.Cents), card)
	show := func(after time.Duration, step, what string) {
		fmt.Fprintf(d.out, "    %5.2fs  %-8s %s\n", after.Seconds(), step, what)
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for shown := 0; pause.For(ctx, 20*time.Millisecond); {
		// The notification is read first: once there is one, the history is whole.
		var notice string
		var sentAt time.Time
		err := d.box.Pool.QueryRow(ctx, `SELECT message, sent_at FROM notifications WHERE order_id = $1`, order.ID).Scan(&notice, &sentAt)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		info, err := sagas.Get(ctx, orders.SagaName, order.ID)
		if err != nil {
			return err
		}
		for ; shown < len(info.History); shown++ {
			entry := info.History[shown]
			step := cmp.Or(entry.Step, "saga")
			entry.Step = ""
			show(entry.After, step, entry.String())
		}
		if notice != "" {
			show(sentAt.Sub(info.StartedAt), "notify", notice)
			return d.showCard(ctx, order.ID)
		}
	}
	return fmt.Errorf("wait for order %s: %w", order.ID, ctx.Err())
}

func (d *demo) showCard(ctx context.Context, orderID string) error {
	var charged, refunded int64
	err := d.box.Pool.QueryRow(ctx, `SELECT coalesce(sum(cents), 0), coalesce(sum(cents) FILTER (WHERE reversed), 0)
		FROM gateway_charges WHERE order_id = $1`, orderID).Scan(&charged, &refunded)
	if err == nil {
		fmt.Fprintf(d.out, "            card     %s charged, %s refunded\n", money(charged), money(refunded))
	}
	return err
}
