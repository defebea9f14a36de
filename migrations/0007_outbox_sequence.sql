-- The relay relies on each seq being above every one drawn before it, in any session.
-- Writers now test exactly that, whatever has been done to the sequence.

-- Refuses a sequence that would lose or reorder events, and says what to run. It has its
-- owner's rights because writers may read neither the log nor the sequence's row.
CREATE FUNCTION {schema}.outbox_check_sequence() RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken    bigint := greatest({schema}.outbox_high(), (SELECT max(seq) FROM {schema}.outbox));
    upcoming bigint := (SELECT last_value + is_called::int FROM {schema}.outbox_seq);
BEGIN
    IF EXISTS (SELECT FROM pg_sequence WHERE seqrelid = '{schema}.outbox_seq'::regclass AND (seqincrement < 0 OR seqcycle OR seqcache > 1000)) THEN
        RAISE USING ERRCODE = 'object_not_in_prerequisite_state', MESSAGE =
            'the outbox sequence does not count up in order, so this event might never be sent; '
            'run: ALTER SEQUENCE {schema}.outbox_seq INCREMENT 1 CACHE 1 NO CYCLE';
    ELSIF upcoming <= taken THEN
        RAISE USING ERRCODE = 'object_not_in_prerequisite_state', MESSAGE = format(
            'the outbox sequence is at %s but the log has passed %s, so this event would never be sent; '
            'run: SELECT setval(''{schema}.outbox_seq'', greatest(max(seq), %2$s)) FROM {schema}.outbox', upcoming, taken);
    END IF;
END $$;

-- Draws the seq of a write to the log.
CREATE OR REPLACE FUNCTION {schema}.outbox_next() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    high  bigint;
    drawn bigint;
    seq   bigint;
BEGIN
    -- The cursor is read first, since later on the relay may have passed a healthy seq as a gap.
    SELECT c.high INTO high FROM {schema}.outbox_cursor c ORDER BY c.high DESC LIMIT 1;
    -- The highest value that any session has taken or cached, or NULL after a restart. A
    -- sequence that is behind is not drawn from, or it would creep up into the unsent events.
    drawn := pg_sequence_last_value('{schema}.outbox_seq');
    IF drawn IS NULL OR drawn < high THEN
        PERFORM {schema}.outbox_check_sequence();
    END IF;
    seq := nextval('{schema}.outbox_seq');
    -- With CACHE above 1, the relay may have passed the values that this session holds. Use them up.
    IF seq <= drawn THEN
        PERFORM {schema}.outbox_check_sequence();
        WHILE seq <= drawn LOOP
            seq := nextval('{schema}.outbox_seq');
        END LOOP;
    END IF;
    -- An event that a crash could take back would stay on the broker as a phantom.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN seq;
END $$;

-- The same for a statement that has read the cursor's high in its own snapshot. The
-- planner inlines it, so no function is called unless a guard has something to do.
CREATE OR REPLACE FUNCTION {schema}.outbox_next(high bigint) RETURNS bigint LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') <> 'off'
        AND (pg_sequence_last_value('{schema}.outbox_seq') >= high) IS TRUE
        AND pg_sequence_last_value('{schema}.outbox_seq') < nextval('{schema}.outbox_seq')
    THEN currval('{schema}.outbox_seq') ELSE {schema}.outbox_next() END;

-- n orders the delayed events that fall due together. As an identity it started again at 1
-- after an upgrade by logical replication. It is now the microsecond of the write.
ALTER TABLE {schema}.outbox_delayed ALTER n DROP IDENTITY;
ALTER TABLE {schema}.outbox_delayed ALTER n SET DEFAULT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;
