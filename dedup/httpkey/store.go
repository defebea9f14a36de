package httpkey

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// statements have the schema filled in.
type statements struct{ claim, store, read string }

func newStatements(schema pg.Schema) statements {
	return statements{
		// The primary key is what makes the effect single, at every isolation level. The
		// advisory lock only spares a repeat from waiting on it.
		claim: schema.SQL(`INSERT INTO {schema}.http_keys (caller, key, request, expires_at)
			SELECT $1::bytea, $2::text, $3::bytea, now() + $4::interval WHERE pg_try_advisory_xact_lock($5::bigint) AND ` + pg.Marked("$6") + `
			ON CONFLICT DO NOTHING`),
		// The row is there. An UPDATE could be planned as a scan, and under SERIALIZABLE
		// would conflict with other keys.
		store: schema.SQL(`INSERT INTO {schema}.http_keys (caller, key, request, expires_at)
			SELECT $1::bytea, $2::text, '', now() WHERE ` + pg.Durable + `
			ON CONFLICT (caller, key) DO UPDATE SET status = $3, headers = $4, body = $5`),
		read: schema.SQL(`SELECT request, status, headers, body, ` + pg.HasStandby + ` FROM {schema}.http_keys WHERE caller = $1 AND key = $2`),
	}
}

// claim returns the statement that opens a request's transaction. It counts one row if the handler is to run.
func (c *core) claim(req *request, mark int64) *pg.Statement {
	if req.key == "" {
		return &pg.Statement{SQL: `SELECT ` + pg.Marked("$1"), Args: []any{mark}}
	}
	return &pg.Statement{SQL: c.sql.claim, Args: []any{req.caller[:], req.key, req.fingerprint[:], c.Retention, req.lock(), mark}}
}

// commit stores the response and commits.
func (c *core) commit(tx *pg.HandlerTx, req *request, res *response) error {
	if req.key != "" {
		tx.Last = append(tx.Last, &pg.Statement{SQL: c.sql.store, Args: []any{req.caller[:], req.key, res.status, packHeader(res.header), res.body}})
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("httpkey: commit: %w", err)
	}
	return nil
}

// A plan that was made while the table was empty would scan it.
var useIndex = &pg.Statement{SQL: `SET LOCAL enable_seqscan = off`}

// replay answers a request that could not claim its key, and ends tx. It reads the
// row whoever has the lock, so that repeats of a finished request never get 409
// from each other.
func (c *core) replay(ctx context.Context, tx pg.Tx, req *request) (*response, error) {
	var res response
	var fingerprint, header []byte
	var standby bool
	read := &pg.Statement{SQL: c.sql.read, Args: []any{req.caller[:], req.key}}
	err := tx.Commit(ctx, useIndex, read.Scan(&fingerprint, &res.status, &header, &res.body, &standby))
	if err == nil && standby {
		// The first request may have given up waiting for the standby.
		err = tx.Confirm(ctx, c.schema)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("httpkey: read the stored response: %w", err)
	case fingerprint == nil:
		return nil, errRunning
	case !bytes.Equal(fingerprint, req.fingerprint[:]):
		return nil, errReused
	}
	res.header = unpackHeader(header)
	res.header.Set(ReplayedHeader, "true")
	return &res, nil
}

// Rows can be large, so a batch is small.
const pruneRows = 1000

// prune leaves the work to another process that is already at it.
func (c *core) prune(ctx context.Context) error {
	return pg.Prune(ctx, c.db, c.schema, pruneRows, new(time.Unix(0, 0)), `WITH pruned AS (
			DELETE FROM {schema}.http_keys WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM {schema}.http_keys WHERE expires_at >= $2 AND expires_at < now()
				AND (SELECT pg_try_advisory_xact_lock(hashtext('millrace.http_keys'), hashtext('{schema}')))
				ORDER BY expires_at LIMIT $1))
			RETURNING expires_at
		) SELECT count(*) = $1, coalesce(max(expires_at), $2) FROM pruned`)
}
