package pg

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// DB is a pool of either driver: see [Pgx] and [Std].
type DB interface {
	Begin(ctx context.Context, opts pgx.TxOptions) (Tx, error)
	Handlers() *Handlers
}

// Tx is a transaction whose statements, where the driver allows it, share round
// trips with each other and with BEGIN and COMMIT.
type Tx interface {
	Send(ctx context.Context, statements ...*Statement) error
	// Commit sends last statements and commits.
	Commit(ctx context.Context, statements ...*Statement) error
	// Confirm waits until a synchronous standby, if there is one, has all that the
	// transaction read and wrote. It is called after Commit, and uses the same
	// connection, since another might lead to a standby that has been promoted.
	Confirm(ctx context.Context, schema Schema) error
	// Close rolls back unless Commit succeeded, and gives up the connection. It
	// reports whether the connection was lost.
	Close() (lost bool)
	// Lend returns the pgx.Tx or *sql.Tx for a handler. It is called after Send.
	Lend(ctx context.Context) any
}

// Row is the current row of a result.
type Row interface{ Scan(dest ...any) error }

// Statement is SQL, its arguments, and what to do with its result.
type Statement struct {
	SQL  string
	Args []any

	read    func(Row) error
	changed *int64
	hurried []any
}

// Each has read called for each row.
func (s *Statement) Each(read func(Row) error) *Statement {
	s.read = read
	return s
}

// Scan has the row, if there is one, read into dest.
func (s *Statement) Scan(dest ...any) *Statement {
	return s.Each(func(row Row) error { return row.Scan(dest...) })
}

// Count has the number of rows that were changed stored in n.
func (s *Statement) Count(n *int64) *Statement {
	s.changed = n
	return s
}

// Hurried gives the arguments with which a statement that reads rows fails rather
// than waits for a lock. It may then follow another's COMMIT: see [Handlers].
// PostgreSQL keeps back its answer to that COMMIT for as long as the statement runs.
func (s *Statement) Hurried(args ...any) *Statement {
	s.hurried = args
	return s
}

// rows is what pgx.Rows and *sql.Rows share.
type rows interface {
	Row
	Next() bool
	Err() error
}

func (s *Statement) readAll(rows rows) error {
	for rows.Next() {
		if err := s.read(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
