-- A handler of a consumer on a topic, and what an operator has asked of it. Watermill tells a
-- subscriber its handler's name only with a message, so until the first one it has just a group.
CREATE TABLE {schema}.handlers (
    id              text COLLATE "C" PRIMARY KEY DEFAULT gen_random_uuid(),
    consumer        text COLLATE "C" NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    group_id        text COLLATE "C" NOT NULL, -- '' if its subscriber does not say
    name            text COLLATE "C",
    stored_as       text COLLATE "C", -- the handler column of its claims and stored messages
    replayable      boolean NOT NULL,
    started_at      timestamptz NOT NULL DEFAULT now(), -- when an instance last started
    last_success_at timestamptz,
    revision        bigint NOT NULL DEFAULT 0, -- counts the operator's changes
    paused_at       timestamptz,
    concurrency     integer NOT NULL DEFAULT 0,
    rate            double precision NOT NULL DEFAULT 0,
    rate_used_until timestamptz, -- instances have been granted all that the rate allows before this
    UNIQUE (consumer, topic, stored_as)
);

-- A renamed handler's claims and stored messages are never moved. Its new name leads to them,
-- so instances under both names, of any version, can run side by side.
CREATE TABLE {schema}.handler_names (
    consumer  text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL,
    stored_as text COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer, name)
);

-- What each instance last said of a handler.
CREATE TABLE {schema}.handler_instances (
    handler_id  text COLLATE "C" NOT NULL,
    instance    text COLLATE "C" NOT NULL,
    reported_at timestamptz NOT NULL,
    report      bytea NOT NULL, -- JSON
    PRIMARY KEY (handler_id, instance)
) WITH (fillfactor = 50);

-- While this stands at 1, no handler has been replayed. A claim can read that far more cheaply than
-- a table. It starts at 2, so that a sequence which has been restarted never gives the wrong answer.
CREATE SEQUENCE {schema}.replay_numbers START 2;
PERFORM setval('{schema}.replay_numbers', 1);
GRANT USAGE ON SEQUENCE {schema}.replay_numbers TO PUBLIC;

-- A handler's latest replay. The row stays, to refuse the work of instances that have missed it.
CREATE TABLE {schema}.handler_replays (
    consumer     text COLLATE "C" NOT NULL,
    handler      text COLLATE "C" NOT NULL, -- as in claims
    topic        text COLLATE "C" NOT NULL,
    generation   bigint NOT NULL,
    state        text NOT NULL CHECK (state IN ('preparing', 'running', 'finished')),
    since        timestamptz, -- NULL for the whole topic
    requested_at timestamptz NOT NULL DEFAULT now(),
    number       bigint NOT NULL DEFAULT nextval('{schema}.replay_numbers'),
    spans        bytea, -- JSON: the offsets that each partition is read again from and to
    PRIMARY KEY (consumer, handler)
);

-- Whoever could use processed_horizons can use the new tables.
DECLARE
    granted record;
BEGIN
    FOR granted IN SELECT a.* FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = '{schema}.processed_horizons'::regclass LOOP
        EXECUTE format('GRANT %s ON {schema}.handlers, {schema}.handler_names, {schema}.handler_instances, {schema}.handler_replays TO %s',
            granted.privilege_type, CASE WHEN granted.grantee = 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
END;

-- Returns true, or fails if the handler has a later generation.
CREATE FUNCTION {schema}.refuse_replayed(consumer text, handler text, generation bigint) RETURNS boolean LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF EXISTS (SELECT FROM {schema}.handler_replays r WHERE r.consumer = $1 AND r.handler = $2 AND r.generation > $3) THEN
        RAISE EXCEPTION 'the handler has been replayed since this message was read';
    END IF;
    RETURN true;
END $$;

-- Whether anything is kept under a handler's name. The inbox is read through its index by consumer.
CREATE FUNCTION {schema}.handler_has_rows(consumer text, handler text) RETURNS boolean LANGUAGE sql STABLE AS $$
SELECT EXISTS (SELECT FROM {schema}.processed_events p WHERE p.consumer = $1 AND p.handler = $2)
    OR EXISTS (SELECT FROM {schema}.processed_horizons p WHERE p.consumer = $1 AND p.handler = $2)
    OR EXISTS (SELECT FROM {schema}.inbox m WHERE m.consumer COLLATE "POSIX" = $1 AND m.handler = $2)
$$;

-- Puts a subscription's handler on record. Its name is '' if it is not known yet. The answer has
-- the name and the group that the record had before, and no id if the name is another handler's.
CREATE FUNCTION {schema}.record_handler(consumer text, topic text, group_id text, name text, replayable boolean,
    OUT id text, OUT former_name text, OUT former_group text) LANGUAGE plpgsql AS $$
DECLARE
    in_group {schema}.handlers;
    own {schema}.handlers;
    stored text;
    renamed boolean := false;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('millrace.handlers'), hashtext('{schema}' || $1));
    SELECT * INTO in_group FROM {schema}.handlers h WHERE h.consumer = $1 AND h.topic = $2 AND h.group_id = $3 AND $3 <> ''
    ORDER BY h.started_at DESC LIMIT 1;

    IF $4 = '' THEN
        own := in_group;
    ELSE
        SELECT n.stored_as INTO stored FROM {schema}.handler_names n WHERE n.consumer = $1 AND n.name = $4;
        IF stored IS NULL AND in_group.stored_as <> $4 THEN
            renamed := NOT {schema}.handler_has_rows($1, $4)
                AND NOT EXISTS (SELECT FROM {schema}.handlers h WHERE h.consumer = $1 AND h.stored_as = $4);
        END IF;
        IF renamed THEN
            stored := in_group.stored_as;
            INSERT INTO {schema}.handler_names VALUES ($1, $4, stored);
        END IF;
        stored := coalesce(stored, $4);
        SELECT * INTO own FROM {schema}.handlers h WHERE h.consumer = $1 AND h.topic = $2 AND h.stored_as = stored;
        IF own.id IS NULL AND in_group.name IS NULL THEN
            own := in_group;
        END IF;
    END IF;

    former_name := coalesce(own.name, '');
    former_group := coalesce(own.group_id, '');
    IF $4 <> '' AND own.name <> $4 AND own.group_id <> $3 THEN
        RETURN;
    ELSIF own.id IS NULL THEN
        INSERT INTO {schema}.handlers AS h (consumer, topic, group_id, name, stored_as, replayable)
        VALUES ($1, $2, $3, nullif($4, ''), stored, $5) RETURNING h.id INTO id;
        RETURN;
    END IF;

    id := own.id;
    UPDATE {schema}.handlers h SET group_id = $3, replayable = $5, started_at = now(), stored_as = coalesce(h.stored_as, stored),
        name = CASE WHEN renamed OR h.name IS NULL THEN nullif($4, '') ELSE h.name END
    WHERE h.id = own.id;
    IF in_group.name IS NULL AND in_group.id <> own.id THEN
        -- The group's own record stood in for this one until the name was known.
        DELETE FROM {schema}.handlers h WHERE h.id = in_group.id;
        DELETE FROM {schema}.handler_instances i WHERE i.handler_id = in_group.id;
    END IF;
END $$;
