package pg

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// Deferred is an outbox.Tx that saves its statements for the round trip of COMMIT.
type Deferred []*Statement

// Exec saves a statement.
func (d *Deferred) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	*d = append(*d, &Statement{SQL: sql, Args: args})
	return pgconn.CommandTag{}, nil
}

// Commit only marks it as a transaction.
func (*Deferred) Commit(context.Context) error { return errors.ErrUnsupported }
