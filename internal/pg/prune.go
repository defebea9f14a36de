package pg

import (
	"context"
	"errors"

	"github.com/jackc/pgerrcode"
)

// Prune repeats a statement that deletes a batch of rows, each time in a transaction of its
// own, until none is left. A batch that runs out of time is tried again with fewer rows.
//
// The statement takes the batch's size, at most rows, as $1, the cursor as $2, and args
// from $3. It returns one row: whether there may be more, and the next cursor. The cursor
// spares a batch the index entries of those before it, which stay until vacuum. It moves
// only when a batch has committed.
func Prune[C any](ctx context.Context, db DB, schema Schema, rows int, cursor *C, sql string, args ...any) error {
	for {
		var more bool
		var next C
		b := schema.Begin()
		b.Queue(sql, append([]any{rows, *cursor}, args...)...).Scan(&more, &next)
		err := b.Commit(ctx, db)
		if tookTooLong(err) && ctx.Err() == nil && rows > 1 {
			rows = max(rows/4, 1)
			continue
		}
		if err != nil {
			return err
		}
		*cursor = next
		if !more {
			return nil
		}
	}
}

func tookTooLong(err error) bool {
	state := State(err)
	return state == pgerrcode.QueryCanceled || state == transactionTimeout || errors.Is(err, context.DeadlineExceeded)
}
