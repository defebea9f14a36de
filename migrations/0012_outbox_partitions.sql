-- An event that is parked because its partition is down has that partition here, or -1 if it is
-- not known. All parked events of a key have the same value. They are not retried one by one:
-- the relay tries the partition's first, and sends the rest when that goes through.
ALTER TABLE {schema}.outbox_parked ADD COLUMN waits_for integer;
CREATE INDEX outbox_parked_waiting ON {schema}.outbox_parked (topic, waits_for, seq) WHERE waits_for IS NOT NULL;

-- outbox_id is part of the relays' transactional ids. While archived is set, a relay deletes
-- only the events that it has archived.
ALTER TABLE {schema}.outbox_settings
    ADD COLUMN outbox_id text NOT NULL DEFAULT gen_random_uuid(),
    ADD COLUMN archived boolean;

-- How many of a topic's partitions take keys. Partitions that are added later take none until
-- an operator moves the keys. Until held_until, events with a key wait for that.
CREATE TABLE {schema}.outbox_topics (
    topic      text COLLATE "C" PRIMARY KEY,
    partitions integer NOT NULL CHECK (partitions > 0),
    held_until timestamptz
);

-- Relays from before 0009 call this with every read. They would send a hash as the key, let an
-- event overtake one that waits for its partition, or delete events that are not archived.
CREATE OR REPLACE FUNCTION {schema}.outbox_require(leading_relay boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM {schema}.outbox_require_lease(leading_relay);
    IF pg_sequence_last_value('{schema}.outbox_hashed_keys') IS NOT NULL THEN
        RAISE 'this relay is too old to send binary or long keys; upgrade it' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    IF EXISTS (SELECT FROM {schema}.outbox_parked WHERE waits_for IS NOT NULL)
        OR EXISTS (SELECT FROM {schema}.outbox_topics WHERE held_until IS NOT NULL)
        OR EXISTS (SELECT FROM {schema}.outbox_settings WHERE singleton AND archived) THEN
        RAISE 'this relay is too old to wait for a partition or to archive; upgrade it' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END $$;

-- Roles that may run a relay or read the log need no new grant.
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, privilege_type
        FROM pg_class, aclexplode(relacl)
        WHERE oid = '{schema}.outbox_lease'::regclass AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE')
    LOOP
        EXECUTE format('GRANT %s ON {schema}.outbox_topics TO %s', granted.privilege_type, granted.role);
    END LOOP;
END;
