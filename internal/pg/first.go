package pg

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// mayCarry reports whether a statement with these arguments can be the one that opens the
// transaction. A batch takes none of pgx's options but a rewriter.
func (t *HandlerTx) mayCarry(args []any) bool {
	if t.opened || t.openErr != nil || !t.share.pipelines {
		return false
	}
	for _, arg := range args {
		switch arg.(type) {
		case pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
			return false
		}
	}
	return true
}

// carry sends BEGIN, the opening statement and the handler's first statements in one round
// trip, and returns the results of the handler's.
//
// It returns nil if the transaction did not open. The caller then takes the plain way, by
// [HandlerTx.Open], which shows whose failure that was, and in pgx's usual words.
func (t *HandlerTx) carry(ctx context.Context, first ...*pgx.QueuedQuery) pgx.BatchResults {
	opening := t.setup.Opening(t.mark)
	if slices.ContainsFunc(opening.Args, beyondASCII) {
		return nil // the plain way fits it to the database's encoding
	}
	t.firstSQL = append(make([]string, 0, 2+len(first)), t.share.beginSQL, opening.SQL)
	for _, query := range first {
		t.firstSQL = append(t.firstSQL, query.SQL)
	}
	opened, err := t.connect(ctx)
	inherited := t.inherited
	t.inherited = nil
	defer inherited.answer(errNotSent)
	if err != nil {
		return nil
	}
	conn, _ := opened.(*pgxTx)
	batch := &pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, 3+len(first))}
	if inherited != nil {
		queue(batch, inherited.last)
		batch.Queue("COMMIT AND CHAIN")
	}
	others := batch.Len()
	if inherited == nil {
		batch.Queue(t.share.beginSQL)
	}
	batch.Queue(opening.SQL, opening.Args...)
	own := batch.Len() - others
	batch.QueuedQueries = append(batch.QueuedQueries, first...)
	conn.begin = ""

	t.call.Store(&call{kind: handlersCall, since: time.Now(), carries: inherited})
	defer t.endCall()
	results := conn.conn.SendBatch(ctx, batch)
	err = skip(results, others)
	inherited.answer(err)
	if err == nil {
		err = skip(results, own)
	}
	if err == nil {
		t.opened = true
		return results
	}
	_ = results.Close()
	if ctx.Err() != nil || t.ctx.Err() != nil {
		_ = t.failOpening(errors.Join(ctx.Err(), err))
		return nil
	}
	_ = conn.check(err)
	t.firstSQL = nil
	if t.unlessEnded(func() { t.conn = nil }) {
		conn.Close()
	}
	return nil
}

// skip reads so many results, up to the first error.
func skip(results pgx.BatchResults, n int) error {
	for range n {
		if _, err := results.Exec(); err != nil {
			return err
		}
	}
	return nil
}

// carriedRows are the rows of a first statement, which end the batch that carried it.
type carriedRows struct {
	pgx.Rows
	results pgx.BatchResults
	err     error
}

func (r *carriedRows) Next() bool {
	if r.Rows.Next() {
		return true
	}
	r.Close()
	return false
}

// Scan closes the batch after an error, as pgx then closes the rows.
func (r *carriedRows) Scan(dest ...any) error {
	err := r.Rows.Scan(dest...)
	if err != nil {
		r.Close()
	}
	return err
}

func (r *carriedRows) Close() {
	if r.results != nil {
		r.Rows.Close()
		r.err = r.results.Close()
		r.results = nil
	}
}

func (r *carriedRows) Err() error {
	if err := r.Rows.Err(); err != nil {
		return err
	}
	return r.err
}

// carriedRow is the row of a first statement.
type carriedRow struct{ results pgx.BatchResults }

func (r carriedRow) Scan(dest ...any) error {
	err := r.results.QueryRow().Scan(dest...)
	if closeErr := r.results.Close(); err == nil {
		return closeErr
	}
	return err
}
