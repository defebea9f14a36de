package demo

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	aConfirmedOrder = `(SELECT min(id::text)::uuid FROM orders WHERE status = 'confirmed')`
	aCanceledOrder  = `(SELECT min(id::text)::uuid FROM orders WHERE status = 'canceled')`
)

// Each statement spoils the tables, and breaks the one rule that starts with these words.
var spoilers = map[string]string{
	`DELETE FROM orders WHERE reason LIKE 'out of stock%'`:                                                               "each request",
	`UPDATE sagas SET status = 'stuck' WHERE status = 'compensated'`:                                                     "every order is final",
	`UPDATE stock SET sold = sold + 1, free = free - 1 WHERE product = 'tea'`:                                            "the stock sold",
	`UPDATE stock SET reserved = 1 WHERE product = 'tea'`:                                                                "no stock",
	`UPDATE stock SET free = free + 1 WHERE product = 'tea'`:                                                             "no stock",
	`UPDATE stock SET free = -1, received = sold - 1 WHERE product = 'tea'`:                                              "no stock",
	`INSERT INTO gateway_charges (key, order_id, reversed) VALUES ('k', ` + aConfirmedOrder + `, true)`:                  "nobody was charged twice",
	`INSERT INTO gateway_charges (key, order_id, reversed) SELECT id, id, true FROM orders WHERE reason LIKE 'refused%'`: "no order that failed",
	`UPDATE gateway_charges SET reversed = false`:                                                                        "confirmed orders are paid",
	`UPDATE gateway_charges SET reversed = true`:                                                                         "confirmed orders are paid",
	`INSERT INTO gateway_charges (key, order_id, cents) VALUES ('k', gen_random_uuid(), 1)`:                              "confirmed orders are paid",
	`INSERT INTO payments (order_id, cents) VALUES (` + aCanceledOrder + `, -1)`:                                         "the books",
	`DELETE FROM notifications WHERE order_id = ` + aCanceledOrder:                                                       "each order has one notification",
	`UPDATE notifications SET message = 'Your order is confirmed'`:                                                       "each order has one notification",
	`INSERT INTO notifications (order_id, customer, message) SELECT order_id, customer, message FROM notifications`:      "each order has one notification",
}

func TestAuditCatchesEachKindOfMismatch(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	err := Run(t.Context(), &out, Options{Orders: 10, Listen: "127.0.0.1:0", beforeAudit: func(ctx context.Context, d *demo) {
		for statement, rule := range spoilers {
			broken, err := auditAfter(ctx, d, statement)
			if assert.NoError(t, err, statement) && assert.Len(t, broken, 1, statement) {
				assert.Regexp(t, "^"+rule, broken[0], statement)
			}
		}
		_, err := d.box.Pool.Exec(ctx, `UPDATE stock SET reserved = 2 WHERE product = 'mug'`)
		assert.NoError(t, err)
	}})
	require.ErrorIs(t, err, errMismatch)
	require.Regexp(t, `FAIL  no stock .*\n +mug: .* 2 reserved`, out.String())
	require.NotContains(t, out.String(), "PASS")
}

func auditAfter(ctx context.Context, d *demo, statement string) ([]string, error) {
	tx, err := d.box.Pool.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx)
	if _, err := tx.Exec(ctx, statement); err != nil {
		return nil, err
	}
	broken, err := audit(ctx, tx, d.shoppers.placed.Load())
	return slices.Collect(maps.Keys(broken)), err
}
