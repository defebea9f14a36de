-- A fingerprint is checksums of a message's key and payload. It tells a repeat from
-- another event with the same id. A position, "topic/partition/offset@timestamp", is kept
-- for a record that has no time of its own, and then says whether it may have been pruned.
ALTER TABLE {schema}.inbox_lanes ADD done_through bigint NOT NULL DEFAULT 0; -- no message of the lane has this seq or a lower one
ALTER TABLE {schema}.inbox_lanes ADD singly integer NOT NULL DEFAULT 0; -- messages still to be taken one at a time, after a crash
ALTER TABLE {schema}.inbox_lanes ADD excused integer NOT NULL DEFAULT 0; -- crashes not counted, since its first message was slow
ALTER TABLE {schema}.inbox ADD fingerprint bigint, ADD position text;
ALTER TABLE {schema}.processed_events ADD fingerprint bigint, ADD position text;
ALTER TABLE {schema}.processed_horizons ADD all_positioned boolean NOT NULL DEFAULT false; -- every pruned claim had a position

-- For each partition, the offset from which claims have had positions, and the highest
-- offset and timestamp among those that have been pruned.
CREATE TABLE {schema}.processed_positions (
    consumer      text COLLATE "C" NOT NULL,
    handler       text COLLATE "C" NOT NULL,
    source        text COLLATE "C" NOT NULL, -- "topic/partition"
    first_offset  bigint NOT NULL,
    pruned_offset bigint NOT NULL DEFAULT -1,
    pruned_stamp  bigint,
    PRIMARY KEY (consumer, handler, source)
);

-- Whoever could use processed_horizons can use the new table.
DECLARE
    granted record;
BEGIN
    FOR granted IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = '{schema}.processed_horizons'::regclass LOOP
        EXECUTE format('GRANT %s ON {schema}.processed_positions TO %s', granted.privilege_type,
            CASE WHEN granted.grantee = 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
END;

-- What is known of some events, in one snapshot. An event that is simply new has no row.
--
--   kind       n               a             b              c             at
--   claimed    index in ids    fingerprint                                event_time
--   stored     index in ids    fingerprint                                event_time
--   held       index in lanes
--   horizon                    all_positioned                             event_time
--   partition  index in sources first_offset pruned_offset  pruned_stamp
--
-- The plan is pinned, since it must not depend on the tables having been empty.
CREATE FUNCTION {schema}.look_up(consumer text, handler text, ids text[], lanes bytea[], sources text[])
RETURNS TABLE (kind text, n bigint, a bigint, b bigint, c bigint, at timestamptz) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    -- A standby or a demoted primary may lack a lane, and would let a message overtake it.
    IF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'cannot look events up on a server that is read-only';
    END IF;
    RETURN QUERY
    SELECT 'claimed', e.i, p.fingerprint, NULL::bigint, NULL::bigint, p.event_time
    FROM unnest(ids) WITH ORDINALITY e(id, i), LATERAL (
        SELECT p.fingerprint, p.event_time FROM {schema}.processed_events p
        WHERE p.consumer = $1 AND p.handler = $2 AND p.event_id = e.id OFFSET 0) p
    UNION ALL
    SELECT 'horizon', 0, h.all_positioned::integer, NULL, NULL, h.event_time
    FROM {schema}.processed_horizons h WHERE h.consumer = $1 AND h.handler = $2;

    IF cardinality(lanes) > 0 THEN
        RETURN QUERY
        SELECT 'held', array_position(lanes, l.lane)::bigint, NULL::bigint, NULL::bigint, NULL::bigint, NULL::timestamptz
        FROM {schema}.inbox_lanes l WHERE l.lane = ANY (lanes)
        UNION ALL
        SELECT 'stored', array_position(ids, m.event_id COLLATE "default"), m.fingerprint, NULL, NULL, m.event_time
        FROM {schema}.inbox m WHERE m.event_id = ANY (ids) AND m.consumer = $1 AND m.handler = $2;
    END IF;
    IF cardinality(sources) > 0 THEN
        RETURN QUERY
        SELECT 'partition', array_position(sources, p.source COLLATE "default")::bigint, p.first_offset, p.pruned_offset, p.pruned_stamp, NULL::timestamptz
        FROM {schema}.processed_positions p WHERE p.consumer = $1 AND p.handler = $2 AND p.source = ANY (sources);
    END IF;
END $$;

-- A stored message's seq must be above those of its lane, and differ from every other.
-- The sequence alone does not promise that: logical replication does not copy it, and it
-- can be set back or given a cache. So a seq that may be too low is checked against the
-- whole table, and the sequence is moved past it. A restarted sequence starts low, and
-- while a young one is low the table is small.
CREATE FUNCTION {schema}.inbox_check_seq() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    highest bigint;
    numbers regclass;
BEGIN
    IF NEW.seq > 100
        AND NOT EXISTS (SELECT FROM {schema}.inbox m WHERE m.lane = NEW.lane AND m.seq >= NEW.seq)
        AND NOT EXISTS (SELECT FROM {schema}.inbox m WHERE m.due_at IS NULL AND m.seq >= NEW.seq) THEN
        RETURN NEW;
    END IF;
    SELECT max(m.seq) INTO highest FROM {schema}.inbox m;
    numbers := pg_get_serial_sequence('{schema}.inbox', 'seq');
    IF pg_sequence_last_value(numbers) < highest THEN
        PERFORM pg_advisory_xact_lock(hashtext('millrace.inbox_seq'), hashtext('{schema}'));
        PERFORM setval(numbers, highest) WHERE pg_sequence_last_value(numbers) < highest;
    END IF;
    WHILE NEW.seq <= highest LOOP
        NEW.seq := nextval(numbers);
    END LOOP;
    RETURN NEW;
END $$;

CREATE TRIGGER check_seq BEFORE INSERT ON {schema}.inbox FOR EACH ROW EXECUTE FUNCTION {schema}.inbox_check_seq();
