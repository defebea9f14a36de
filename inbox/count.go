package inbox

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/internal/queue"
)

// Count returns how many dead letters match. It reads them all.
func (d *DeadLetters) Count(ctx context.Context, filter Filter) (n int, err error) {
	b := d.schema.Snapshot()
	queue.Filter(filter).Select(b, "count(*) OVER ()", 0, 1).Scan(&n)
	if err := b.Commit(ctx, d.db); err != nil {
		return 0, fmt.Errorf("inbox: count dead letters: %w", err)
	}
	return n, nil
}
