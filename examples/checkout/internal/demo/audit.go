package demo

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// A check selects a line of text for each thing that breaks its rule.
type check struct{ rule, offenders string }

var checks = []check{
	{"each request made one order", `
		SELECT format('%s orders from %s requests', count(*), @placed::bigint) FROM orders HAVING count(*) <> @placed::bigint`},
	{"every order is final, and its saga agrees", `
		SELECT format('order %s is %s, and its saga %s', o.id, o.status, coalesce(s.status, 'missing'))
		FROM orders o LEFT JOIN sagas s ON s.id = o.id::text
		WHERE (o.status, coalesce(s.status, '')) NOT IN (('confirmed', 'completed'), ('canceled', 'compensated'))`},
	{"the stock sold is what confirmed orders asked for", `
		SELECT format('%s: %s sold, %s ordered', product, sold, coalesce(ordered, 0))
		FROM stock FULL JOIN (
			SELECT product, sum(quantity) AS ordered FROM orders, jsonb_to_recordset(lines) AS line(product text, quantity int)
			WHERE status = 'confirmed' GROUP BY product) o USING (product)
		WHERE sold IS DISTINCT FROM coalesce(ordered, 0)`},
	{"no stock is oversold, lost or left reserved", `
		SELECT format('%s: %s received, %s sold, %s free, %s reserved', product, received, sold, free, reserved)
		FROM stock WHERE free < 0 OR reserved <> 0 OR sold + free <> received`},
	{"nobody was charged twice", `
		SELECT format('order %s has %s charges', order_id, count(*)) FROM gateway_charges
		WHERE order_id IS NOT NULL GROUP BY order_id HAVING count(*) > 1`},
	{"no order that failed its review was charged", `
		SELECT format('order %s is worth %s cents, and was charged', o.id, o.cents)
		FROM orders o JOIN gateway_charges c ON c.order_id = o.id WHERE o.cents > ` + strconv.Itoa(refuseOver)},
	{"confirmed orders are paid in full, and canceled ones cost nothing", balances(`gateway_charges WHERE NOT reversed`)},
	{"the books of the payments service say the same", balances(`payments`)},
	{"each order has one notification, and it is true", `
		SELECT format('order %s is %s, and was told %s', o.id, o.status, array_agg(n.message))
		FROM orders o LEFT JOIN notifications n ON n.order_id = o.id
		GROUP BY o.id HAVING count(n.id) <> 1 OR min(n.message) NOT LIKE 'Your order is ' || o.status || '%'`},
}

func balances(entries string) string {
	return `
		SELECT format('order %s is %s and worth %s cents, and has paid %s', id, coalesce(status, 'unknown'), cents, coalesce(paid, 0))
		FROM orders FULL JOIN (SELECT order_id AS id, sum(cents) AS paid FROM ` + entries + ` GROUP BY order_id) p USING (id)
		WHERE coalesce(paid, 0) <> CASE status WHEN 'confirmed' THEN cents ELSE 0 END`
}

// audit returns what breaks each rule that is broken.
func audit(ctx context.Context, tx pgx.Tx, placed int64) (map[string][]string, error) {
	broken := map[string][]string{}
	for _, c := range checks {
		rows, _ := tx.Query(ctx, c.offenders, pgx.NamedArgs{"placed": placed})
		offenders, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return nil, fmt.Errorf("check that %s: %w", c.rule, err)
		}
		if len(offenders) > 0 {
			broken[c.rule] = offenders
		}
	}
	return broken, nil
}

var errMismatch = errors.New("the audit found a mismatch")

func (d *demo) report(ctx context.Context) error {
	heading(d.out, "Audit, from the tables")
	return pgx.BeginTxFunc(ctx, d.box.Pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		if err := d.showTotals(ctx, tx); err != nil {
			return err
		}
		broken, err := audit(ctx, tx, d.shoppers.placed.Load())
		if err != nil {
			return err
		}
		for _, c := range checks {
			offenders := broken[c.rule]
			if offenders == nil {
				fmt.Fprintln(d.out, "  ok   ", c.rule)
				continue
			}
			fmt.Fprintf(d.out, "  FAIL  %s (%d found)\n", c.rule, len(offenders))
			for _, offender := range offenders[:min(len(offenders), 5)] {
				fmt.Fprintln(d.out, "         ", offender)
			}
		}
		if len(broken) > 0 {
			return errMismatch
		}
		fmt.Fprintf(d.out, "\nPASS: each of %d orders took effect once.\n", d.shoppers.placed.Load())
		return nil
	})
}

func (d *demo) showTotals(ctx context.Context, tx pgx.Tx) error {
	fmt.Fprintf(d.out, "\n  %-8s %9s %6s %6s %9s\n", "product", "received", "sold", "free", "reserved")
	var product string
	var received, sold, free, reserved int
	rows, _ := tx.Query(ctx, `SELECT product, received, sold, free, reserved FROM stock ORDER BY product`)
	_, err := pgx.ForEachRow(rows, []any{&product, &received, &sold, &free, &reserved}, func() error {
		_, err := fmt.Fprintf(d.out, "  %-8s %9d %6d %6d %9d\n", product, received, sold, free, reserved)
		return err
	})
	if err != nil {
		return err
	}
	var charged, refunded, owed, events int64
	err = tx.QueryRow(ctx, `SELECT coalesce(sum(cents), 0), coalesce(sum(cents) FILTER (WHERE reversed), 0),
		(SELECT coalesce(sum(cents), 0) FROM orders WHERE status = 'confirmed'), (SELECT count(*) FROM outbox)
		FROM gateway_charges`).Scan(&charged, &refunded, &owed, &events)
	if err != nil {
		return err
	}
	records, err := d.box.Records(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.out, "\n  Money:  %s charged, %s refunded; confirmed orders are worth %s\n", money(charged), money(refunded), money(owed))
	fmt.Fprintf(d.out, "  Faults: %d requests replayed, %d duplicates among %d Kafka records, %d processes killed\n\n",
		d.shoppers.replayed.Load(), records-events, records, d.kills())
	return nil
}
