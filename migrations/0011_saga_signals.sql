-- The state of parallel steps, signals and conditions is kept out of the state column,
-- which an orchestrator from before this migration rewrites with only the fields it knows.
ALTER TABLE {schema}.sagas
    ADD COLUMN extension json,
    ADD COLUMN signals   jsonb; -- [{"name", "value"}], oldest first; a value is JSON in a string

-- These two are for one saga, which makes them cheaper to start than sagas_lock and
-- sagas_save. Their plans must not depend on the table having been empty.
CREATE FUNCTION {schema}.saga_lock(id text, name text) RETURNS SETOF {schema}.sagas LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM {schema}.sagas s WHERE s.id = $1 AND s.name = $2 FOR UPDATE;
END $$;

-- due is in microseconds from the saga's start, or negative for none. An empty data is
-- unchanged. A saga that has more signals than it was read with was sent one by the
-- transaction that stores it, and stays due.
CREATE FUNCTION {schema}.saga_store(id text, name text, status text, watcher text, due bigint, state text, data text, extension text, signals_read bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    after interval := CASE WHEN due >= 0 THEN due * interval '1 microsecond' END;
BEGIN
    UPDATE {schema}.sagas s
       SET status = status, watcher = watcher, state = state::json, data = coalesce(nullif(data, '')::json, s.data),
           extension = nullif(extension, '')::json,
           status_at = CASE WHEN s.status = status THEN s.status_at ELSE clock_timestamp() END,
           due_at = CASE WHEN s.watcher = watcher AND jsonb_array_length(s.signals) > signals_read THEN s.due_at ELSE s.started_at + after END,
           wake_at = CASE WHEN s.watcher = watcher AND (s.wake_at < s.started_at + after OR jsonb_array_length(s.signals) > signals_read)
                          THEN s.wake_at ELSE s.started_at + after END
     WHERE s.id = id AND s.name = name;
END $$;

-- Sends a signal in the caller's transaction. It returns 'sent', 'repeat', 'moved on',
-- 'unknown signal' or 'no such saga', and changes nothing unless it is the first.
CREATE FUNCTION {schema}.signal(name text, id text, signal text, value json) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_variable
DECLARE
    space      CONSTANT text := E' \t\r\n';
    given      text := value::text;
    saga       record;
    last_value text;
    last_place bigint;
BEGIN
    IF given IS NULL THEN
        RAISE 'signal refused: its value is NULL; give {} for a signal that has none' USING ERRCODE = 'null_value_not_allowed';
    ELSIF octet_length(given) > 100000 THEN
        RAISE 'signal refused: its value takes % bytes, over the limit of 100000', octet_length(given) USING ERRCODE = 'invalid_parameter_value';
    END IF;
    name := btrim(name, space);
    id := btrim(id, space);
    signal := btrim(signal, space);

    SELECT s.extension, s.signals INTO saga FROM {schema}.sagas s WHERE s.id = id AND s.name = name FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'no such saga';
    ELSIF saga.extension -> 'takes' -> signal IS NULL THEN
        RETURN 'unknown signal';
    END IF;

    SELECT e.item ->> 'value', e.place INTO last_value, last_place
      FROM jsonb_array_elements(saga.signals) WITH ORDINALITY e(item, place)
     WHERE e.item ->> 'name' = signal ORDER BY e.place DESC LIMIT 1;
    IF last_value = given THEN
        RETURN 'repeat';
    ELSIF last_value IS NOT NULL THEN
        -- The same value may be spelled another way. Not all JSON can be jsonb.
        BEGIN
            IF last_value::jsonb = given::jsonb THEN
                RETURN 'repeat';
            END IF;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    -- takes does not allow for a signal that the orchestrator has yet to see.
    IF saga.extension -> 'takes' ->> signal <> 'true' OR last_place > coalesce((saga.extension ->> 'signals_seen')::bigint, 0) THEN
        RETURN 'moved on';
    ELSIF jsonb_array_length(saga.signals) >= 200 THEN
        RAISE 'signal refused: the saga has had 200, which is the limit' USING ERRCODE = 'invalid_parameter_value';
    END IF;

    UPDATE {schema}.sagas s
       SET signals = coalesce(s.signals, '[]') || jsonb_build_object('name', signal, 'value', given),
           due_at = least(s.due_at, clock_timestamp()), wake_at = least(s.wake_at, clock_timestamp())
     WHERE s.id = id AND s.name = name;
    RETURN 'sent';
END $$;

-- A handler holds no row lock while it calls outside, so it holds a lease on its step.
-- Taking the lease sets visits to 0. A participant from before this migration raises
-- visits before it runs a handler, so the constraint stops it from running beside the holder.
ALTER TABLE {schema}.saga_steps
    ADD COLUMN holder     bigint,
    ADD COLUMN held_until timestamptz,
    ADD CONSTRAINT step_is_running_in_a_newer_instance CHECK (holder IS NULL OR visits = 0) NOT VALID;

-- Aborts the transaction of a handler that has lost its lease.
CREATE FUNCTION {schema}.saga_step_lost() RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the lease on the step has lapsed and passed to another command' USING ERRCODE = 'serialization_failure';
END $$;
