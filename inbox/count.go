package inbox

import (
	"context"
	"fmt"

	"github.com/millrace-go/millrace/internal/queue"
)

// Count returns how many dead letters match. It reads them all.
func (s *Store) Count(ctx context.Context, filter Filter) (n int, err error) {
	b := s.schema.Snapshot()
	queue.Filter(filter).Select(b, "count(*) OVER ()", 0, 1).Scan(&n)
	if err := b.Commit(ctx, s.db); err != nil {
		return 0, fmt.Errorf("inbox: count dead letters: %w", err)
	}
	return n, nil
}
