package drain

import (
	"context"
	"fmt"
	"slices"

	wmsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/jackc/pgx/v5"
)

// ackOnlyMoved leaves out the rows after the last that was acked. When a row misses
// its AckDeadline, watermill-sql still names its whole batch, and the queue schema
// would mark or delete every row of it.
type ackOnlyMoved struct{ wmsql.OffsetsAdapter }

func (a ackOnlyMoved) AckMessageQuery(p wmsql.AckMessageQueryParams) (wmsql.Query, error) {
	last := slices.IndexFunc(p.Rows, func(row wmsql.Row) bool { return row.Offset == p.LastRow.Offset })
	p.Rows = p.Rows[:last+1]
	return a.OffsetsAdapter.AckMessageQuery(p)
}

// checkOldTables runs the subscriber's queries once, since on pgx it takes a query that
// fails while running, as for want of a privilege, for an empty table. It also refuses
// a consumer group that the forwarder never had, for which watermill-sql would start
// at the first row and send the whole history again.
func (d *Drain) checkOldTables(ctx context.Context) error {
	sub, topic := d.cfg.Subscriber, d.cfg.ForwarderTopic
	offset, err := sub.OffsetsAdapter.NextOffsetQuery(wmsql.NextOffsetQueryParams{Topic: topic, ConsumerGroup: sub.ConsumerGroup})
	if err != nil {
		return err
	}
	rows, err := sub.SchemaAdapter.SelectQuery(wmsql.SelectQueryParams{Topic: topic, ConsumerGroup: sub.ConsumerGroup, OffsetsAdapter: sub.OffsetsAdapter})
	if err != nil {
		return err
	}
	// The queries lock rows, which a stricter level would fail if a forwarder had them.
	return pgx.BeginTxFunc(ctx, writablePool{d.pool}, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if !offset.IsZero() { // the queue schema marks rows, and keeps no offset
			found, err := tx.Exec(ctx, offset.Query, offset.Args...)
			if err != nil {
				return fmt.Errorf("read the stored offset (ForwarderTopic and Subscriber must be the forwarder's): %w", err)
			}
			if found.RowsAffected() == 0 {
				return fmt.Errorf("the consumer group %q has no stored offset; set Subscriber.ConsumerGroup to the forwarder's", sub.ConsumerGroup)
			}
		}
		if _, err := tx.Exec(ctx, rows.Query, rows.Args...); err != nil {
			return fmt.Errorf("read the old table (ForwarderTopic and Subscriber must be the forwarder's): %w", err)
		}
		return nil
	})
}
