-- The log. Rows are only appended, and deleted once they are sent and old.
CREATE SEQUENCE {schema}.outbox_seq CACHE 1;

CREATE TABLE {schema}.outbox (
    seq        bigint PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    id         text NOT NULL,
    topic      text NOT NULL,
    key        text,
    headers    bytea NOT NULL, -- names and values in turn, each after its length in 4 bytes
    payload    bytea           -- NULL is a tombstone
);

-- One row: every seq up to high is sent or parked, except those in gaps.
CREATE TABLE {schema}.outbox_cursor (
    high bigint PRIMARY KEY,
    gaps int8multirange NOT NULL
);
INSERT INTO {schema}.outbox_cursor VALUES (0, '{}');

-- Unlogged, so that a crash or a failover, after which a seq can be issued
-- again, deposes the leader along with what it has in memory.
CREATE UNLOGGED TABLE {schema}.outbox_lease (
    singleton  boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    token      text NOT NULL,
    holder     text NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Aborts the transaction of a relay that has lost the lease.
CREATE FUNCTION {schema}.outbox_require(leading_relay boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT leading_relay THEN
        RAISE 'the lease has lapsed or passed to another relay' USING ERRCODE = 'lock_not_available';
    END IF;
END $$;

-- Events that the broker refused, and those that wait behind them.
CREATE TABLE {schema}.outbox_parked (
    seq        bigint PRIMARY KEY,
    created_at timestamptz NOT NULL,
    id         text NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    key        text COLLATE "C",
    headers    bytea NOT NULL,
    payload    bytea,
    parked_at  timestamptz NOT NULL DEFAULT now(),
    attempts   integer NOT NULL DEFAULT 0,
    error      text,
    retry_at   timestamptz -- NULL while an earlier event of the key is parked
);
CREATE INDEX outbox_parked_key ON {schema}.outbox_parked (topic, key, seq);
CREATE INDEX outbox_parked_due ON {schema}.outbox_parked (retry_at) WHERE retry_at IS NOT NULL;

-- Events that join the log when they fall due.
CREATE TABLE {schema}.outbox_delayed (
    deliver_at timestamptz NOT NULL,
    n          bigint GENERATED ALWAYS AS IDENTITY,
    id         text COLLATE "C" PRIMARY KEY,
    topic      text NOT NULL,
    key        text,
    headers    bytea NOT NULL,
    payload    bytea
);
CREATE INDEX outbox_delayed_due ON {schema}.outbox_delayed (deliver_at, n);

-- The cursor's high, for statements that would otherwise plan this query each time.
-- The index finds it past the old row versions that a long snapshot keeps.
CREATE FUNCTION {schema}.outbox_high() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT high FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1);
END $$;

-- Draws the seq of a write to the log, and guards against two silent losses.
CREATE FUNCTION {schema}.outbox_next() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    high bigint;
    seq  bigint;
BEGIN
    -- Before nextval: after it, the relay may have passed a healthy seq as a gap.
    SELECT c.high INTO high FROM {schema}.outbox_cursor c ORDER BY c.high DESC LIMIT 1;
    seq := nextval('{schema}.outbox_seq');
    IF seq <= high THEN
        RAISE USING ERRCODE = 'object_not_in_prerequisite_state', MESSAGE = format(
            'the outbox sequence is at %s but the relay has passed %s, so this event would never be sent; '
            'run: SELECT setval(''{schema}.outbox_seq'', greatest(max(seq), %2$s)) FROM {schema}.outbox', seq, high);
    END IF;
    -- An event that a crash could take back would stay on the broker as a phantom.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN seq;
END $$;

-- The same for a statement that has read the cursor's high in its own snapshot. The
-- planner inlines it, so no function is called unless a guard has something to do.
CREATE FUNCTION {schema}.outbox_next(high bigint) RETURNS bigint LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') <> 'off' AND nextval('{schema}.outbox_seq') > high
    THEN currval('{schema}.outbox_seq') ELSE {schema}.outbox_next() END;

-- PL/pgSQL sets up each expression anew in each transaction, so those that every
-- event meets are kept small, and messages are formatted only for a refusal.
CREATE FUNCTION {schema}.enqueue(
    topic      text,
    payload    bytea,
    key        text DEFAULT NULL,
    headers    jsonb DEFAULT NULL,
    id         text DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fields  bytea[];
    packed  bytea := '';
    problem text;
    micros  bigint;
BEGIN
    IF id IS NULL OR id = '' THEN
        -- A UUIDv7: 48 bits of milliseconds, the version, 12 bits of the millisecond's fraction.
        micros := extract(epoch FROM clock_timestamp()) * 1000000;
        id := encode(int8send(((micros / 1000) << 16) | 28672 | (micros % 1000 * 4096 / 1000))
                     || substr(uuid_send(gen_random_uuid()), 9), 'hex')::uuid;
    END IF;

    IF jsonb_typeof(headers) = 'object' THEN
        fields := ARRAY(SELECT ARRAY[convert_to(h.key, 'UTF8'), convert_to(h.value, 'UTF8')]
                          FROM jsonb_each_text(headers) h WHERE h.value IS NOT NULL);
        -- In binary, an array of two dimensions is 28 bytes and then each element after its length.
        packed := substr(array_send(fields), 29);
    ELSIF jsonb_typeof(headers) <> 'null' THEN
        RAISE 'event refused: headers must be a JSON object, not a JSON %', jsonb_typeof(headers) USING ERRCODE = 'invalid_parameter_value';
    END IF;

    problem := CASE
        WHEN topic IS NULL OR topic = '' THEN 'it has no topic'
        WHEN btrim(topic, E' \t\r\n') <> topic THEN 'its topic starts or ends with white space'
        WHEN octet_length(topic) > 249 THEN 'its topic is over the limit of 249 bytes'
        WHEN octet_length(id) > 255 THEN 'its id is over the limit of 255 bytes'
        WHEN octet_length(key) > 1024 THEN 'its key is over the limit of 1024 bytes'
        WHEN coalesce(length(payload), 0) + length(packed) > 990000 THEN 'its payload and headers take %1$s bytes, over the limit of 990000'
        WHEN cardinality(fields) > 2000 THEN 'it has %2$s headers, over the limit of 1000'
        WHEN jsonb_exists_any(headers, '{"", _watermill_message_uuid, _millrace_key, _millrace_time, _millrace_position}') THEN
            CASE WHEN jsonb_exists(headers, '') THEN 'a header has no name' ELSE 'the header %3$s is reserved' END
        END;
    IF problem IS NOT NULL THEN
        RAISE 'event refused: %', format(problem, coalesce(length(payload), 0) + length(packed), cardinality(fields) / 2,
            (SELECT min(n) FROM unnest('{_watermill_message_uuid, _millrace_key, _millrace_time, _millrace_position}'::text[]) n
              WHERE jsonb_exists(headers, n)))
            USING ERRCODE = 'invalid_parameter_value';
    END IF;

    IF deliver_at IS NULL THEN
        INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload)
        VALUES ({schema}.outbox_next((SELECT high FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)),
                id, topic, nullif(key, ''), packed, payload);
    ELSIF deliver_at >= '0001-01-01 00:00Z' AND deliver_at < '10000-01-01 00:00Z' THEN
        INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload)
        VALUES (deliver_at, id, topic, nullif(key, ''), packed, payload);
    ELSE
        RAISE 'event refused: its deliver_at is outside the years 1 to 9999' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN id;
END $$;

-- Cancels a delayed event, and says whether it was still waiting.
CREATE FUNCTION {schema}.cancel(id text) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM {schema}.outbox_delayed d WHERE d.id = cancel.id;
    RETURN FOUND;
END $$;

-- Stored headers as JSON, for people. Bytes that are not text show as hex.
CREATE FUNCTION {schema}.headers_json(packed bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    fields text[] := '{}';
    field  bytea;
    at     integer := 1;
BEGIN
    WHILE at < length(packed) LOOP
        field := substr(packed, at + 4, ('x' || encode(substr(packed, at, 4), 'hex'))::bit(32)::integer);
        at := at + 4 + length(field);
        BEGIN
            fields := fields || convert_from(field, 'UTF8');
        EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
            fields := fields || ('\x' || encode(field, 'hex'));
        END;
    END LOOP;
    RETURN jsonb_object(fields);
END $$;

-- Committed events that the broker is not yet known to have, parked ones included.
CREATE VIEW {schema}.outbox_pending AS
SELECT seq, id, topic, key, {schema}.headers_json(headers) AS headers, payload, created_at, parked, error
FROM (
    SELECT o.*, false AS parked, NULL AS error
      FROM {schema}.outbox o
     WHERE o.seq > (SELECT max(high) FROM {schema}.outbox_cursor)
       AND NOT EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.seq = o.seq)
    UNION ALL
    SELECT o.*, false, NULL
      FROM unnest((SELECT gaps FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)) gap,
           LATERAL (SELECT * FROM {schema}.outbox WHERE seq >= lower(gap) AND seq < upper(gap) OFFSET 0) o
     WHERE NOT EXISTS (SELECT FROM {schema}.outbox_parked p WHERE p.seq = o.seq)
    UNION ALL
    SELECT seq, created_at, id, topic COLLATE "default", key COLLATE "default", headers, payload, true, error
      FROM {schema}.outbox_parked
) pending;
