package outbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace-go/millrace/internal/pg"
)

// Tx is an open transaction. A pgx.Tx is one, and [SQL] makes one of any other.
type Tx interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	// Commit is never called. It is here so that a pool, whose writes would
	// survive the caller's rollback, does not compile as a Tx.
	Commit(ctx context.Context) error
}

// SQLResult is the result type of database/sql or of watermill-sql.
type SQLResult interface{ RowsAffected() (int64, error) }

// SQLTx is a transaction of database/sql, of a library built on it such as
// sqlx, or of watermill-sql. A *sql.DB is not one.
type SQLTx[R SQLResult] interface {
	ExecContext(ctx context.Context, query string, args ...any) (R, error)
	Commit() error
}

// SQL adapts a *sql.Tx or a watermill-sql Tx, on any PostgreSQL driver.
func SQL[R SQLResult](tx SQLTx[R]) Tx { return sqlTx[R]{tx} }

type sqlTx[R SQLResult] struct{ tx SQLTx[R] }

func (t sqlTx[R]) Commit(context.Context) error { return t.tx.Commit() }

func (t sqlTx[R]) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	args, err := pg.DriverArgs(args)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	result, err := t.tx.ExecContext(ctx, sql, args...)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	n, err := result.RowsAffected()
	return pgconn.NewCommandTag(fmt.Sprint("SELECT ", n)), err
}
