package eventlog

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/internal/pg"
	"github.com/millrace-go/millrace/outbox/internal/cursor"
)

// RunningWriters finds the transactions that have drawn a seq, by virtual transaction id.
// nextval locks the sequence until the
// transaction ends, and the lock goes only after its rows have become visible.
func RunningWriters(ctx context.Context, db pg.DB, schema pg.Schema) (map[string]cursor.Writer, error) {
	running := map[string]cursor.Writer{}
	b := schema.Begin()
	// pg_locks has 32-bit xids; they are widened by their distance from xmax. A
	// transaction's own xid is older than those of its subtransactions.
	b.Queue(`SELECT virtualtransaction, virtualtransaction LIKE '-1/%',
			coalesce(min(xmax + ((transactionid::text::bigint - xmax + 2147483648) & 4294967295) - 2147483648)
				FILTER (WHERE mode = 'ExclusiveLock'), 0)
		FROM pg_locks, (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax) snapshot
		GROUP BY virtualtransaction
		HAVING bool_or(relation = '{schema}.outbox_seq'::regclass AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`,
	).Each(func(row pg.Row) error {
		var name string
		var w cursor.Writer
		err := row.Scan(&name, &w.Recovered, &w.XID)
		running[name] = w
		return err
	})
	if err := b.Commit(ctx, db); err != nil {
		return nil, fmt.Errorf("find running writers: %w", err)
	}
	return running, nil
}
