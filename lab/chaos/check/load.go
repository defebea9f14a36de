package check

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Load reads the history from the workload's own tables, in one snapshot.
func Load(ctx context.Context, conn *pgx.Conn) (History, error) {
	h := History{Sagas: map[int64][]string{}}
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) (err error) {
		for table, into := range map[string]*[]Row{"written": &h.Written, "effects": &h.Effects, "mirrored": &h.Mirrored} {
			rows, _ := tx.Query(ctx, `SELECT topic, key, id, turn FROM `+table)
			if *into, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Row]); err != nil {
				return err
			}
		}
		timeouts, _ := tx.Query(ctx, `SELECT id, step, due, ended FROM saga_timeouts JOIN saga_dues USING (id, step) ORDER BY id`)
		if h.Timeouts, err = pgx.CollectRows(timeouts, pgx.RowToStructByPos[Timeout]); err != nil {
			return err
		}
		var id int64
		var what string
		rows, _ := tx.Query(ctx, `SELECT id, what FROM saga_log ORDER BY n`)
		_, err = pgx.ForEachRow(rows, []any{&id, &what}, func() error {
			h.Sagas[id] = append(h.Sagas[id], what)
			return nil
		})
		return err
	})
	if err != nil {
		return h, fmt.Errorf("read the history: %w", err)
	}
	return h, nil
}
