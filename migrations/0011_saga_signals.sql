-- The state of parallel steps, signals and conditions is kept out of the state column,
-- which an orchestrator from before this migration rewrites with only the fields it knows.
ALTER TABLE {schema}.sagas
    ADD COLUMN extension json,
    ADD COLUMN signals   jsonb; -- [{"name", "value"}], oldest first; a value is JSON in a string

-- sagas_save with the extension. A saga that has more signals than it was read with was
-- sent one by the transaction that saves it, and is due at once.
CREATE FUNCTION {schema}.sagas_store(ids text[], names text[], statuses text[], watchers text[], dues bigint[], states text[], datas text[],
    extensions text[], signals_read bigint[])
RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT *, CASE WHEN due >= 0 THEN due * interval '1 microsecond' END AS after
             FROM unnest(ids, names, statuses, watchers, dues, states, datas, extensions, signals_read)
                r(id, name, status, watcher, due, state, data, extension, signals) LOOP
        UPDATE {schema}.sagas s
           SET status = r.status, watcher = r.watcher, state = r.state::json, data = coalesce(nullif(r.data, '')::json, data),
               extension = nullif(r.extension, '')::json,
               status_at = CASE WHEN status = r.status THEN status_at ELSE clock_timestamp() END,
               due_at = CASE WHEN jsonb_array_length(s.signals) > r.signals AND r.watcher <> '' THEN due_at ELSE started_at + r.after END,
               wake_at = CASE WHEN watcher = r.watcher AND (wake_at < started_at + r.after OR jsonb_array_length(s.signals) > r.signals)
                              THEN wake_at ELSE started_at + r.after END
         WHERE id = r.id AND name = r.name;
    END LOOP;
END $$;

-- Sends a signal in the caller's transaction. It returns 'sent', 'repeat', 'moved on',
-- 'unknown signal' or 'no such saga', and changes nothing unless it is the first.
CREATE FUNCTION {schema}.signal(name text, id text, signal text, value json DEFAULT NULL) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
#variable_conflict use_variable
DECLARE
    space      CONSTANT text := E' \t\r\n';
    given      text := coalesce(value::text, 'null');
    saga       record;
    last_value text;
    last_place bigint;
BEGIN
    IF octet_length(given) > 100000 THEN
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
