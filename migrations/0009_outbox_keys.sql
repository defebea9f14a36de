-- A key is any bytes. The key column holds it if it is short text that every client reads
-- as the same bytes. Otherwise the column holds its hash, and the key itself is among the
-- event's headers as _millrace_key.
CREATE FUNCTION {schema}.outbox_key(key bytea) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF length(key) <= 1024 THEN
        BEGIN
            IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') OR convert_from(key, 'UTF8') !~ '[^\x01-\x7f]' THEN
                RETURN nullif(convert_from(key, 'UTF8'), '');
            END IF;
        EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
            NULL;
        END;
    END IF;
    RETURN 'sha256:' || encode(sha256(key), 'hex');
END $$;

-- Set by the first event whose key column is a hash. A sequence, since writers never wait for one.
CREATE SEQUENCE {schema}.outbox_hashed_keys;
GRANT USAGE ON SEQUENCE {schema}.outbox_hashed_keys TO PUBLIC;

-- The packed headers to store beside outbox_key(key).
CREATE FUNCTION {schema}.outbox_headers(key bytea, packed bytea) RETURNS bytea LANGUAGE plpgsql AS $$
BEGIN
    IF convert_to({schema}.outbox_key(key), 'UTF8') <> key THEN
        PERFORM nextval('{schema}.outbox_hashed_keys');
        RETURN packed || int4send(13) || '_millrace_key'::bytea || int4send(length(key)) || key;
    END IF;
    RETURN packed;
END $$;

-- Aborts the transaction of a relay that has lost the lease.
CREATE FUNCTION {schema}.outbox_require_lease(holds_lease boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT holds_lease THEN
        RAISE 'the lease has lapsed or passed to another relay' USING ERRCODE = 'lock_not_available';
    END IF;
END $$;

-- Relays from before this migration call this with every read. They would send a hash as
-- the key, to another partition, so they stop at the first one.
CREATE OR REPLACE FUNCTION {schema}.outbox_require(leading_relay boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM {schema}.outbox_require_lease(leading_relay);
    IF pg_sequence_last_value('{schema}.outbox_hashed_keys') IS NOT NULL THEN
        RAISE 'this relay is too old to send binary or long keys; upgrade it' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
END $$;

-- Text as UTF-8. pgx sends UTF-8 without saying so, and a database in another encoding
-- takes those bytes as they are. Converting them would encode them twice.
CREATE FUNCTION {schema}.utf8(value text) RETURNS bytea LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    IF pg_client_encoding() = getdatabaseencoding() THEN
        BEGIN
            RETURN convert(textsend(value), 'UTF8', 'UTF8');
        EXCEPTION WHEN character_not_in_repertoire THEN
            NULL;
        END;
    END IF;
    RETURN convert_to(value, 'UTF8');
END $$;

-- enqueue for any event that has its id. It checks every limit and names the one that is passed.
CREATE FUNCTION {schema}.outbox_enqueue(topic text, payload bytea, key text, headers jsonb, id text, deliver_at timestamptz)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fields    bytea[];
    packed    bytea := '';
    key_bytes bytea := {schema}.utf8(key);
    size      bigint;
    problem   text;
BEGIN
    IF jsonb_typeof(headers) = 'object' THEN
        fields := ARRAY(SELECT ARRAY[{schema}.utf8(h.key), {schema}.utf8(h.value)] FROM jsonb_each_text(headers) h WHERE h.value IS NOT NULL);
        -- In binary, an array of two dimensions is 28 bytes and then each element after its length.
        packed := substr(array_send(fields), 29);
    ELSIF jsonb_typeof(headers) <> 'null' THEN
        RAISE 'event refused: headers must be a JSON object, not a JSON %', jsonb_typeof(headers) USING ERRCODE = 'invalid_parameter_value';
    END IF;

    size := coalesce(length(payload), 0) + length(packed) + 2 * greatest(length(key_bytes) - 1024, 0);
    problem := CASE
        WHEN topic IS NULL OR topic = '' THEN 'it has no topic'
        WHEN btrim(topic, E' \t\r\n') <> topic THEN 'its topic starts or ends with white space'
        WHEN octet_length(topic) > 249 THEN 'its topic is over the limit of 249 bytes'
        WHEN octet_length(id) > 255 THEN 'its id is over the limit of 255 bytes'
        WHEN size > 990000 THEN format('its payload, headers and key take %s bytes, over the limit of 990000', size)
        WHEN cardinality(fields) > 2000 THEN format('it has %s headers, over the limit of 1000', cardinality(fields) / 2)
        WHEN jsonb_exists(headers, '') THEN 'a header has no name'
        WHEN deliver_at < '0001-01-01 00:00Z' OR deliver_at >= '10000-01-01 00:00Z' THEN 'its deliver_at is outside the years 1 to 9999'
        ELSE (SELECT format('the header %s is reserved', name)
                FROM unnest('{_watermill_message_uuid, _millrace_key, _millrace_time, _millrace_position}'::text[]) name
               WHERE jsonb_exists(headers, name) LIMIT 1)
        END;
    IF problem IS NOT NULL THEN
        RAISE 'event refused: %', problem USING ERRCODE = 'invalid_parameter_value';
    END IF;

    key := {schema}.outbox_key(key_bytes);
    packed := {schema}.outbox_headers(key_bytes, packed);
    IF deliver_at IS NULL THEN
        INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload) VALUES ({schema}.outbox_next(), id, topic, key, packed, payload);
    ELSE
        INSERT INTO {schema}.outbox_delayed (deliver_at, id, topic, key, headers, payload) VALUES (deliver_at, id, topic, key, packed, payload);
    END IF;
    RETURN id;
END $$;

-- PL/pgSQL sets up each expression and statement anew in each transaction. So an ordinary
-- event meets one test and one statement, and any other is left to outbox_enqueue.
CREATE OR REPLACE FUNCTION {schema}.enqueue(
    topic      text,
    payload    bytea,
    key        text DEFAULT NULL,
    headers    jsonb DEFAULT NULL,
    id         text DEFAULT NULL,
    deliver_at timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    micros bigint;
BEGIN
    IF id IS NULL OR id = '' THEN
        -- A UUIDv7: 48 bits of milliseconds, the version, 12 bits of the millisecond's fraction.
        micros := extract(epoch FROM clock_timestamp()) * 1000000;
        id := encode(int8send(((micros / 1000) << 16) | 28672 | (micros % 1000 * 4096 / 1000))
                     || substr(uuid_send(gen_random_uuid()), 9), 'hex')::uuid;
    END IF;

    -- At these sizes no limit is near, and in UTF-8 no text needs converting.
    IF deliver_at IS NULL AND getdatabaseencoding() = 'UTF8' AND pg_client_encoding() = 'UTF8'
        AND topic <> '' AND btrim(topic, E' \t\r\n') = topic
        AND octet_length(topic || id || coalesce(key, '')) <= 249
        AND coalesce(length(payload), 0) <= 980000
        AND (headers IS NULL OR jsonb_typeof(headers) = 'object' AND octet_length(headers::text) <= 4000
            AND NOT jsonb_exists_any(headers, '{"", _watermill_message_uuid, _millrace_key, _millrace_time, _millrace_position}'))
    THEN
        INSERT INTO {schema}.outbox (seq, id, topic, key, headers, payload)
        VALUES ({schema}.outbox_next((SELECT high FROM {schema}.outbox_cursor ORDER BY high DESC LIMIT 1)), id, topic, nullif(key, ''),
                substr(array_send(ARRAY(SELECT ARRAY[h.key, h.value] FROM jsonb_each_text(headers) h WHERE h.value IS NOT NULL)), 29),
                payload);
        RETURN id;
    END IF;
    RETURN {schema}.outbox_enqueue(topic, payload, key, headers, id, deliver_at);
END $$;
