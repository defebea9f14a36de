-- The response to a request that came with an Idempotency-Key. The row is made
-- before the handler runs and filled in before its transaction commits.
CREATE TABLE {schema}.http_keys (
    caller     bytea NOT NULL, -- SHA-256, since a caller may be named by its credential
    key        text COLLATE "C" NOT NULL,
    request    bytea NOT NULL, -- SHA-256 of the method, path, query and body
    expires_at timestamptz NOT NULL,
    status     smallint,
    headers    bytea,
    body       bytea,
    PRIMARY KEY (caller, key)
) WITH (fillfactor = 80); -- leaves room to fill in a row without new index entries
CREATE INDEX http_keys_expiry ON {schema}.http_keys (expires_at);
-- Compressing a large response takes longer than all the rest of its request.
ALTER TABLE {schema}.http_keys ALTER body SET STORAGE EXTERNAL;
