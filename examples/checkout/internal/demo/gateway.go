package demo

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/millrace-go/millrace/examples/checkout/services/contract"
	"github.com/millrace-go/millrace/examples/checkout/services/payments"
	"github.com/millrace-go/millrace/internal/pause"
)

// A key that was reversed before any charge came has no order and no cents.
const gatewayTables = `
	CREATE TABLE gateway_charges (
		key      text PRIMARY KEY,
		id       bigint GENERATED ALWAYS AS IDENTITY,
		order_id uuid,
		cents    bigint NOT NULL DEFAULT 0,
		reversed boolean NOT NULL DEFAULT false
	)`

const (
	goodCard     = "visa"
	declinedCard = "declined"
	// slowCard is charged at once, and the answer comes after the order has timed out.
	slowCard = "slow"
)

// gateway plays a card provider. It has connections of its own and commits each
// call, so no handler's rollback or death takes a charge back.
type gateway struct {
	pool    *pgxpool.Pool
	tooLate time.Duration
	// dawdle delays answers, which leaves time to be killed with a charge not yet booked.
	dawdle bool
}

func (g gateway) Charge(ctx context.Context, key, orderID string, p contract.Payment) (id string, _ error) {
	if strings.EqualFold(p.Card, declinedCard) {
		return "", payments.ErrDeclined
	}
	err := g.pool.QueryRow(ctx, `INSERT INTO gateway_charges AS c (key, order_id, cents) VALUES ($1, $2, $3)
		ON CONFLICT (key) DO UPDATE SET key = c.key WHERE NOT c.reversed RETURNING 'ch_' || id`, key, orderID, p.Cents).Scan(&id)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return "", payments.ErrDeclined
	case err != nil:
		return "", err
	case strings.EqualFold(p.Card, slowCard):
		pause.For(ctx, g.tooLate)
	case g.dawdle && rand.N(10) == 0:
		pause.For(ctx, rand.N(500*time.Millisecond))
	}
	return id, ctx.Err()
}

func (g gateway) Reverse(ctx context.Context, key string) error {
	_, err := g.pool.Exec(ctx, `INSERT INTO gateway_charges (key, reversed) VALUES ($1, true) ON CONFLICT (key) DO UPDATE SET reversed = true`, key)
	return err
}
