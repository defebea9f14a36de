package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace-go/millrace/internal/pause"
)

// DB is a pool of either driver: see [Pgx] and [Std].
type DB interface {
	Begin(ctx context.Context, opts pgx.TxOptions) (Tx, error)
	// Direct takes a connection whose Commit runs one statement, without BEGIN and COMMIT
	// where the driver is then still safe behind a pooler.
	Direct(ctx context.Context) (Tx, error)
	// Reset closes the pool's connections, where the driver can, as they come free. When one
	// has gone silent the others probably have too, and each would cost a deadline to find.
	Reset()

	// sharing returns what every handler on this pool shares.
	sharing() *sharing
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

	// abort closes the connection while another goroutine may be using it, and gives its
	// place back to the pool. It is called in place of Close.
	abort()
}

// Row is the current row of a result.
type Row interface{ Scan(dest ...any) error }

// Statement is SQL, its arguments, and what to do with its result.
type Statement struct {
	SQL  string
	Args []any

	read    func(Row) error
	changed *int64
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

// Query runs one statement by itself, and gives it up after [Stalled].
func Query(ctx context.Context, db DB, s *Statement) error {
	return withDeadline(ctx, db, db.Direct, func(ctx context.Context, conn Tx) error { return conn.Commit(ctx, s) })
}

// QueryConfirmed is [Query] for a statement that reads rows to act on. If unconfirmed then
// reports true, it waits until a synchronous standby has them: see [HasStandby].
func QueryConfirmed(ctx context.Context, db DB, schema Schema, s *Statement, unconfirmed func() bool) error {
	return withDeadline(ctx, db, db.Direct, func(ctx context.Context, conn Tx) error {
		if err := conn.Commit(ctx, s); err != nil || !unconfirmed() {
			return err
		}
		return conn.Confirm(ctx, schema)
	})
}

// Stalled is when a connection that does not answer is given up as dead.
const Stalled = 30 * time.Second

// withDeadline opens a connection for statements of Millrace's own, and closes it after them.
func withDeadline(ctx context.Context, db DB, open func(context.Context) (Tx, error), use func(context.Context, Tx) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, Stalled, ErrSilent)
	defer cancel()
	conn, err := open(ctx)
	if err == nil {
		defer conn.Close()
		err = use(ctx, conn)
	}
	if err != nil && errors.Is(context.Cause(ctx), ErrSilent) {
		db.Reset()
	}
	return Explain(err)
}

var conflictBackoff = pause.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}

// RetryConflicts runs a transaction again while it loses to another one, for less than
// two seconds of waiting in all.
func RetryConflicts(ctx context.Context, transaction func() error) error {
	const maxRuns = 20
	for run := 1; ; run++ {
		err := transaction()
		if !Conflict(err) || run == maxRuns || !pause.For(ctx, conflictBackoff.After(run)) {
			return err
		}
	}
}
