-- One row: what relays have been told about this schema. A relay that is not given a
-- setting uses the stored one. NULL is the default.
CREATE TABLE {schema}.outbox_settings (
    singleton   boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    retention   interval,
    format      text,
    partitioner text
);

-- Earlier relays did not record their retention. Sent events that are well past the
-- default of 3 days show that one keeps them for longer.
INSERT INTO {schema}.outbox_settings (retention)
SELECT ceil(extract(epoch FROM now() - created_at) / 86400) * interval '24 hours'
FROM (SELECT seq, created_at FROM {schema}.outbox ORDER BY seq LIMIT 1) oldest
WHERE created_at < now() - interval '4 days' AND seq <= {schema}.outbox_high();

-- Roles that may run a relay or read the log need no new grant.
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, privilege_type
        FROM pg_class, aclexplode(relacl)
        WHERE oid = '{schema}.outbox_lease'::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE')
    LOOP
        EXECUTE format('GRANT %s ON {schema}.outbox_settings TO %s', granted.privilege_type, granted.role);
    END LOOP;
END;
