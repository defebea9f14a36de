-- What people have discarded, so that a search can tell it from what was sent or handled.
-- Only a discard writes here. The claim of a discarded dead letter has the same time.
CREATE TABLE {schema}.discards (
    discarded_at timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz, -- NULL is never
    discarded_by text NOT NULL,
    consumer     text COLLATE "C" NOT NULL, -- empty for a parked event, as is handler
    handler      text COLLATE "C" NOT NULL,
    topic        text COLLATE "C" NOT NULL,
    event_id     text COLLATE "C" NOT NULL,
    key          text COLLATE "C" NOT NULL,
    error        text NOT NULL
);
CREATE INDEX discards_event ON {schema}.discards USING hash (event_id);
CREATE INDEX discards_key ON {schema}.discards (key);
CREATE INDEX discards_expiry ON {schema}.discards (expires_at);

-- Whoever could search or discard needs no new grant.
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, privilege_type
        FROM pg_class, aclexplode(relacl)
        WHERE oid IN ('{schema}.inbox'::regclass, '{schema}.outbox_parked'::regclass) AND privilege_type IN ('SELECT', 'DELETE')
    LOOP
        EXECUTE format('GRANT %s ON {schema}.discards TO %s',
            CASE granted.privilege_type WHEN 'DELETE' THEN 'INSERT, DELETE' ELSE 'SELECT' END, granted.role);
    END LOOP;
END;
