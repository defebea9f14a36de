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

-- Every write to the log draws its seq as outbox_next(outbox_begin()), with
-- outbox_begin() evaluated once for the statement.
CREATE FUNCTION {schema}.outbox_begin() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    high bigint;
BEGIN
    -- An event that a crash could take back would stay on the broker as a phantom.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- max() lets the index skip the old row versions that a long snapshot keeps.
    SELECT max(c.high) INTO high FROM {schema}.outbox_cursor c;
    RETURN high;
END $$;

CREATE FUNCTION {schema}.outbox_next(high bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    seq bigint := nextval('{schema}.outbox_seq');
BEGIN
    IF seq <= high THEN
        RAISE USING ERRCODE = 'object_not_in_prerequisite_state', MESSAGE = format(
            'the outbox sequence is at %s but the relay has passed %s, so this event would never be sent; '
            'run: SELECT setval(''{schema}.outbox_seq'', greatest(max(seq), %2$s)) FROM {schema}.outbox', seq, high);
    END IF;
    RETURN seq;
END $$;

CREATE FUNCTION {schema}.enqueue(
    topic      text,
    payload    bytea,
    key        text DEFAULT NULL,
    headers    jsonb DEFAULT NULL,
    id         text DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    packed  bytea := '';
    problem text;
    high    bigint;
BEGIN
    key := nullif(key, '');
    IF id IS NULL OR id = '' THEN
        -- A UUIDv7: 48 bits of milliseconds, the version, 12 bits of the millisecond's fraction.
        high := extract(epoch FROM clock_timestamp()) * 1000000;
        id := encode(int8send(((high / 1000) << 16) | 28672 | (high % 1000 * 4096 / 1000))
                     || substr(uuid_send(gen_random_uuid()), 9), 'hex')::uuid;
    END IF;

    IF jsonb_typeof(headers) = 'object' THEN
        SELECT coalesce(string_agg(int4send(length(n)) || n || int4send(length(v)) || v, ''), ''),
               CASE WHEN count(*) > 1000 THEN format('it has %s headers, over the limit of 1000', count(*))
                    WHEN bool_or(h.key = '') THEN 'a header has no name'
                    ELSE min(format('the header %s is reserved', h.key)) FILTER (WHERE h.key IN
                        ('_watermill_message_uuid', '_millrace_key', '_millrace_time', '_millrace_position')) END
          INTO packed, problem
          FROM jsonb_each_text(headers) h, convert_to(h.key, 'UTF8') n, convert_to(h.value, 'UTF8') v
         WHERE h.value IS NOT NULL;
    ELSIF jsonb_typeof(headers) <> 'null' THEN
        problem := format('headers must be a JSON object, not a JSON %s', jsonb_typeof(headers));
    END IF;

    problem := CASE
        WHEN topic IS NULL OR topic = '' THEN 'it has no topic'
        WHEN octet_length(topic) > 249 THEN 'its topic is over the limit of 249 bytes'
        WHEN octet_length(id) > 255 THEN 'its id is over the limit of 255 bytes'
        WHEN octet_length(key) > 1024 THEN 'its key is over the limit of 1024 bytes'
        WHEN NOT isfinite(deliver_at) THEN 'its deliver_at is infinite'
        WHEN coalesce(length(payload), 0) + length(packed) > 990000 THEN format(
            'its payload and headers take %s bytes, over the limit of 990000', coalesce(length(payload), 0) + length(packed))
        ELSE problem END;
    IF problem IS NOT NULL THEN
        RAISE 'event refused: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;

    IF deliver_at IS NULL THEN
        high := {schema}.outbox_begin();
        INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload)
        VALUES ({schema}.outbox_next(high), id, topic, key, packed, payload);
    ELSE
        INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload)
        VALUES (deliver_at, id, topic, key, packed, payload);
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
