package httpkey

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/millrace-go/millrace/internal/pg"
)

// claim reports whether the handler is to run. The primary key is what makes the
// effect single, at every isolation level. The advisory lock only spares a repeat
// from waiting on it.
func (c *core) claim(ctx context.Context, tx pg.Tx, req *request) (bool, error) {
	if req.key == "" {
		return true, tx.Send(ctx)
	}
	var inserted int64
	err := tx.Send(ctx, c.schema.Statement(`INSERT INTO {schema}.http_keys (caller, key, request, expires_at)
		SELECT $1::bytea, $2::text, $3::bytea, now() + $4::interval WHERE pg_try_advisory_xact_lock($5::bigint)
		ON CONFLICT DO NOTHING`,
		req.caller[:], req.key, req.fingerprint[:], c.Retention, req.lock()).Count(&inserted))
	if err != nil {
		return false, fmt.Errorf("httpkey: claim the key: %w", pg.Explain(err))
	}
	return inserted == 1, nil
}

// commit stores the response and commits. It is an upsert and not an UPDATE, which
// could be planned as a scan, and under SERIALIZABLE would conflict with other keys.
func (c *core) commit(ctx context.Context, tx pg.Tx, req *request, res *response) error {
	var store []*pg.Statement
	if req.key != "" {
		store = append(store, c.schema.Statement(`INSERT INTO {schema}.http_keys (caller, key, request, expires_at, status, headers, body)
			VALUES ($1, $2, $3, now() + $4::interval, $5, $6, $7)
			ON CONFLICT (caller, key) DO UPDATE SET status = excluded.status, headers = excluded.headers, body = excluded.body
			RETURNING `+pg.Durable,
			req.caller[:], req.key, req.fingerprint[:], c.Retention, res.status, packHeader(res.header), res.body))
	}
	if err := tx.Commit(ctx, store...); err != nil {
		return fmt.Errorf("httpkey: commit: %w", err)
	}
	return nil
}

// replay answers a request that could not claim its key, and ends tx. It reads the
// row whoever has the lock, so that repeats of a finished request never get 409
// from each other.
func (c *core) replay(ctx context.Context, tx pg.Tx, req *request) (*response, error) {
	var res response
	var fingerprint, header []byte
	b := c.schema.Begin()
	b.Queue(`SELECT request, status, headers, body FROM {schema}.http_keys WHERE caller = $1 AND key = $2`,
		req.caller[:], req.key).Scan(&fingerprint, &res.status, &header, &res.body)
	switch err := tx.Commit(ctx, b.Statements()...); {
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
	from := time.Unix(0, 0) // spares each batch the index entries that wait for vacuum
	for {
		var deleted int64
		b := c.schema.Begin()
		b.Queue(`WITH pruned AS (
				DELETE FROM {schema}.http_keys WHERE ctid = ANY(ARRAY(
					SELECT ctid FROM {schema}.http_keys WHERE expires_at >= $1 AND expires_at < now()
					AND (SELECT pg_try_advisory_xact_lock(hashtext('millrace.http_keys'), hashtext('{schema}')))
					ORDER BY expires_at LIMIT $2))
				RETURNING expires_at
			) SELECT count(*), coalesce(max(expires_at), $1) FROM pruned`, from, pruneRows).Scan(&deleted, &from)
		if err := b.Commit(ctx, c.db); err != nil || deleted < pruneRows {
			return err
		}
	}
}
