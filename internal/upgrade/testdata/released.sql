-- Made by dump.sh at 2027-01-02T14:15:23Z. Do not edit.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA millrace;
CREATE FUNCTION millrace.cancel(id text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    DELETE FROM "millrace".outbox_delayed d WHERE d.id = cancel.id;
    RETURN FOUND;
END $$;
CREATE FUNCTION millrace.claim(consumer text, handler text, retention interval, event_id text, event_time timestamp with time zone, lane bytea, hurried boolean) RETURNS integer
    LANGUAGE plpgsql
    AS $_$
DECLARE
    lock_timeout text;
    ignored text;
    answer integer := 0;
BEGIN
    -- A crash does not take back the ack that follows the commit.
    IF current_setting('synchronous_commit') = 'off' THEN
        ignored := set_config('synchronous_commit', 'on', true);
    END IF;
    IF hurried THEN
        lock_timeout := current_setting('lock_timeout');
        ignored := set_config('lock_timeout', '50ms', true);
    END IF;
    INSERT INTO "millrace".processed_events (consumer, handler, event_id, event_time, expires_at)
    VALUES ($1, $2, $4, $5, "millrace".claim_expiry($5, $3)) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        answer := "millrace".claim_verdict($1, $2, $4, $5) * CASE WHEN "millrace".inbox_holds(lane) THEN -1 ELSE 1 END;
    END IF;
    IF hurried THEN
        ignored := set_config('lock_timeout', lock_timeout, true);
    END IF;
    RETURN answer;
END $_$;
CREATE FUNCTION millrace.claim_expiry(event_time timestamp with time zone, retention interval) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    RETURN CASE WHEN (event_time IS NOT NULL) THEN (GREATEST(event_time, now()) + retention) ELSE NULL::timestamp with time zone END;
CREATE FUNCTION millrace.maybe_pruned(consumer text, handler text, event_id text, event_time timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $_$
BEGIN
    IF EXISTS (SELECT FROM "millrace".processed_horizons h
               WHERE h.consumer = $1 AND h.handler = $2 AND h.event_time >= $4) THEN
        RETURN true;
    ELSIF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM "millrace".processed_events p
                   WHERE p.consumer = $1 AND p.handler = $2 AND p.event_id = $3 AND p.processed_at <> now());
END $_$;
CREATE FUNCTION millrace.claim_verdict(consumer text, handler text, event_id text, event_time timestamp with time zone) RETURNS integer
    LANGUAGE sql
    RETURN CASE WHEN (event_time < (clock_timestamp() - '00:30:00'::interval)) THEN (1 + (millrace.maybe_pruned(consumer, handler, event_id, event_time))::integer) ELSE 1 END;
CREATE FUNCTION millrace.enqueue(topic text, payload bytea, key text DEFAULT NULL::text, headers jsonb DEFAULT NULL::jsonb, id text DEFAULT NULL::text, deliver_at timestamp with time zone DEFAULT NULL::timestamp with time zone) RETURNS text
    LANGUAGE plpgsql
    AS $_$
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
        INSERT INTO "millrace".outbox (seq, id, topic, key, headers, payload)
        VALUES ("millrace".outbox_next((SELECT high FROM "millrace".outbox_cursor ORDER BY high DESC LIMIT 1)),
                id, topic, nullif(key, ''), packed, payload);
    ELSIF deliver_at >= '0001-01-01 00:00Z' AND deliver_at < '10000-01-01 00:00Z' THEN
        INSERT INTO "millrace".outbox_delayed (deliver_at, id, topic, key, headers, payload)
        VALUES (deliver_at, id, topic, nullif(key, ''), packed, payload);
    ELSE
        RAISE 'event refused: its deliver_at is outside the years 1 to 9999' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN id;
END $_$;
CREATE FUNCTION millrace.headers_json(packed bytea) RETURNS jsonb
    LANGUAGE plpgsql STABLE STRICT
    AS $$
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
CREATE FUNCTION millrace.inbox_held(lanes bytea[]) RETURNS SETOF bytea
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN QUERY SELECT l.lane FROM "millrace".inbox_lanes l WHERE l.lane = ANY (lanes);
END $$;
CREATE FUNCTION millrace.inbox_holds(lane bytea) RETURNS boolean
    LANGUAGE plpgsql STABLE STRICT
    SET enable_seqscan TO 'off'
    AS $_$
BEGIN
    PERFORM FROM "millrace".inbox_lanes l WHERE l.lane = $1;
    RETURN FOUND;
END $_$;
CREATE FUNCTION millrace.outbox_high() RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
BEGIN
    RETURN (SELECT high FROM "millrace".outbox_cursor ORDER BY high DESC LIMIT 1);
END $$;
CREATE FUNCTION millrace.outbox_next() RETURNS bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    high bigint;
    seq  bigint;
BEGIN
    -- Before nextval: after it, the relay may have passed a healthy seq as a gap.
    SELECT c.high INTO high FROM "millrace".outbox_cursor c ORDER BY c.high DESC LIMIT 1;
    seq := nextval('"millrace".outbox_seq');
    IF seq <= high THEN
        RAISE USING ERRCODE = 'object_not_in_prerequisite_state', MESSAGE = format(
            'the outbox sequence is at %s but the relay has passed %s, so this event would never be sent; '
            'run: SELECT setval(''"millrace".outbox_seq'', greatest(max(seq), %2$s)) FROM "millrace".outbox', seq, high);
    END IF;
    -- An event that a crash could take back would stay on the broker as a phantom.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN seq;
END $_$;
CREATE SEQUENCE millrace.outbox_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE FUNCTION millrace.outbox_next(high bigint) RETURNS bigint
    LANGUAGE sql
    RETURN CASE WHEN ((current_setting('synchronous_commit'::text) <> 'off'::text) AND (nextval('millrace.outbox_seq'::regclass) > high)) THEN currval('millrace.outbox_seq'::regclass) ELSE millrace.outbox_next() END;
CREATE FUNCTION millrace.outbox_require(leading_relay boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT leading_relay THEN
        RAISE 'the lease has lapsed or passed to another relay' USING ERRCODE = 'lock_not_available';
    END IF;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE millrace.sagas (
    started_at timestamp with time zone NOT NULL,
    status_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    wake_at timestamp with time zone,
    version integer NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    watcher text NOT NULL COLLATE pg_catalog."C",
    state json NOT NULL,
    data json NOT NULL
)
WITH (fillfactor='50');
CREATE FUNCTION millrace.sagas_lock(ids text[], names text[]) RETURNS SETOF millrace.sagas
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN QUERY SELECT s.*
    FROM (SELECT DISTINCT id COLLATE "C", name COLLATE "C" FROM unnest(ids, names) k(id, name) ORDER BY 1, 2) k,
         LATERAL (SELECT * FROM "millrace".sagas WHERE id = k.id AND name = k.name FOR UPDATE) s;
END $$;
CREATE FUNCTION millrace.sagas_save(ids text[], names text[], statuses text[], watchers text[], dues bigint[], states text[], datas text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT *, CASE WHEN due >= 0 THEN due * interval '1 microsecond' END AS after
             FROM unnest(ids, names, statuses, watchers, dues, states, datas) r(id, name, status, watcher, due, state, data) LOOP
        UPDATE "millrace".sagas
           SET status = r.status, watcher = r.watcher, state = r.state::json, data = coalesce(nullif(r.data, '')::json, data),
               status_at = CASE WHEN status = r.status THEN status_at ELSE clock_timestamp() END,
               due_at = started_at + r.after,
               wake_at = CASE WHEN watcher = r.watcher AND wake_at < started_at + r.after THEN wake_at ELSE started_at + r.after END
         WHERE id = r.id AND name = r.name;
    END LOOP;
END $$;
CREATE TABLE millrace.http_keys (
    caller bytea NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    request bytea NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    status smallint,
    headers bytea,
    body bytea
)
WITH (fillfactor='80');
ALTER TABLE ONLY millrace.http_keys ALTER COLUMN body SET STORAGE EXTERNAL;
CREATE TABLE millrace.inbox (
    seq bigint NOT NULL,
    stored_at timestamp with time zone DEFAULT now() NOT NULL,
    due_at timestamp with time zone,
    failed_at timestamp with time zone,
    event_time timestamp with time zone,
    retention interval DEFAULT '14 days'::interval NOT NULL,
    attempts integer NOT NULL,
    vouched boolean NOT NULL,
    reached boolean NOT NULL,
    lane bytea NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    key text,
    error text,
    uuid bytea NOT NULL,
    headers bytea NOT NULL,
    payload bytea
);
CREATE TABLE millrace.inbox_lanes (
    due_at timestamp with time zone,
    held_until timestamp with time zone,
    crashes integer DEFAULT 0 NOT NULL,
    careful integer DEFAULT 0 NOT NULL,
    lane bytea NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    holder text
);
CREATE UNLOGGED TABLE millrace.inbox_probation (
    consumer text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL,
    noted_at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE millrace.inbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME millrace.inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE millrace.millrace_migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE millrace.outbox (
    seq bigint NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    id text NOT NULL,
    topic text NOT NULL,
    key text,
    headers bytea NOT NULL,
    payload bytea
);
CREATE TABLE millrace.outbox_cursor (
    high bigint NOT NULL,
    gaps int8multirange NOT NULL
);
CREATE TABLE millrace.outbox_delayed (
    deliver_at timestamp with time zone NOT NULL,
    n bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL,
    key text,
    headers bytea NOT NULL,
    payload bytea
);
ALTER TABLE millrace.outbox_delayed ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME millrace.outbox_delayed_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE UNLOGGED TABLE millrace.outbox_lease (
    singleton boolean DEFAULT true NOT NULL,
    token text NOT NULL,
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    CONSTRAINT outbox_lease_singleton_check CHECK (singleton)
);
CREATE TABLE millrace.outbox_parked (
    seq bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    id text NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    headers bytea NOT NULL,
    payload bytea,
    parked_at timestamp with time zone DEFAULT now() NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    error text,
    retry_at timestamp with time zone
);
CREATE VIEW millrace.outbox_pending AS
 SELECT pending.seq,
    pending.id,
    pending.topic,
    pending.key,
    millrace.headers_json(pending.headers) AS headers,
    pending.payload,
    pending.created_at,
    pending.parked,
    pending.error
   FROM ( SELECT o.seq,
            o.created_at,
            o.id,
            o.topic,
            o.key,
            o.headers,
            o.payload,
            false AS parked,
            NULL::text AS error
           FROM millrace.outbox o
          WHERE ((o.seq > ( SELECT max(outbox_cursor.high) AS max
                   FROM millrace.outbox_cursor)) AND (NOT (EXISTS ( SELECT
                   FROM millrace.outbox_parked p
                  WHERE (p.seq = o.seq)))))
        UNION ALL
         SELECT o.seq,
            o.created_at,
            o.id,
            o.topic,
            o.key,
            o.headers,
            o.payload,
            false,
            NULL::text
           FROM unnest(( SELECT outbox_cursor.gaps
                   FROM millrace.outbox_cursor
                  ORDER BY outbox_cursor.high DESC
                 LIMIT 1)) gap(gap),
            LATERAL ( SELECT outbox.seq,
                    outbox.created_at,
                    outbox.id,
                    outbox.topic,
                    outbox.key,
                    outbox.headers,
                    outbox.payload
                   FROM millrace.outbox
                  WHERE ((outbox.seq >= lower(gap.gap)) AND (outbox.seq < upper(gap.gap)))
                 OFFSET 0) o
          WHERE (NOT (EXISTS ( SELECT
                   FROM millrace.outbox_parked p
                  WHERE (p.seq = o.seq))))
        UNION ALL
         SELECT outbox_parked.seq,
            outbox_parked.created_at,
            outbox_parked.id,
            (outbox_parked.topic COLLATE "default") AS topic,
            (outbox_parked.key COLLATE "default") AS key,
            outbox_parked.headers,
            outbox_parked.payload,
            true,
            outbox_parked.error
           FROM millrace.outbox_parked) pending;
CREATE TABLE millrace.processed_events (
    consumer text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    handler text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    event_time timestamp with time zone,
    processed_at timestamp with time zone DEFAULT now() NOT NULL,
    expires_at timestamp with time zone
);
CREATE TABLE millrace.processed_horizons (
    consumer text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    event_time timestamp with time zone NOT NULL
);
CREATE TABLE millrace.saga_steps (
    key uuid NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    visits integer DEFAULT 1 NOT NULL,
    state text NOT NULL,
    result bytea,
    rejected text
)
WITH (fillfactor='80');
CREATE TABLE public.effects (
    n integer NOT NULL,
    key text NOT NULL,
    what text NOT NULL
);
CREATE SEQUENCE public.effects_n_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.effects_n_seq OWNED BY public.effects.n;
CREATE TABLE public.on_broker (
    n integer NOT NULL,
    id text,
    topic text,
    key bytea,
    header_names text[],
    header_values text[],
    payload bytea
);
CREATE SEQUENCE public.on_broker_n_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.on_broker_n_seq OWNED BY public.on_broker.n;
ALTER TABLE ONLY public.effects ALTER COLUMN n SET DEFAULT nextval('public.effects_n_seq'::regclass);
ALTER TABLE ONLY public.on_broker ALTER COLUMN n SET DEFAULT nextval('public.on_broker_n_seq'::regclass);
INSERT INTO millrace.http_keys VALUES ('I\221^\015}K@.0\027\320\020\274\034\016\203\312\306\307\227\326\301nf4\017\343&\206\223\246\241', 'first', 'n:M\306b\202\213\346\030s\010\004a]\231z\005\007\274\227.\307\3226F\003\234\370\312\201\264W', '2027-01-03 14:15:23.030448+00', 201, '\000\000\000\010Location\000\000\000\015/orders/first', 'placed');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-02 14:15:22.789645+00', NULL, '2027-01-02 14:15:22.789645+00', '2027-01-02 14:15:22.77689+00', '336:00:00', 1, true, true, '8\267\007\2158\233\001\315\356\362\343\237u\303f\273', 'billing', 'charge', 'orders', '01a2d6c1-4f98-7c2b-be68-757bccfc4805', 'bob', 'the account is closed', '01a2d6c1-4f98-7c2b-be68-757bccfc4805', '\000\000\000\016_millrace_time\000\000\000\0322027-01-02T14:15:22.77689Z\000\000\000\015_millrace_key\000\000\000\003bob\000\000\000\022_millrace_position\000\000\000\012orders/0/2', 'dead letter');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-02 14:15:22.789961+00', '2027-01-02 15:20:48.933213+00', '2027-01-02 14:15:22.789961+00', '2027-01-02 14:15:22.778105+00', '336:00:00', 1, true, true, '\017\367\363\205?\254\241\225Y\207\337\212\342~\021\365', 'billing', 'charge', 'orders', '01a2d6c1-4f9a-7043-98dd-e56baada91ad', 'cy', 'the account is busy', '01a2d6c1-4f9a-7043-98dd-e56baada91ad', '\000\000\000\016_millrace_time\000\000\000\0332027-01-02T14:15:22.778105Z\000\000\000\015_millrace_key\000\000\000\002cy\000\000\000\022_millrace_position\000\000\000\012orders/0/4', 'retrying');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (4, '2027-01-02 14:15:22.795161+00', '2027-01-02 14:15:22.795161+00', NULL, '2027-01-02 14:15:22.777424+00', '336:00:00', 0, true, false, '8\267\007\2158\233\001\315\356\362\343\237u\303f\273', 'billing', 'charge', 'orders', '01a2d6c1-4f99-74df-96d8-7851c4ff0416', 'bob', NULL, '01a2d6c1-4f99-74df-96d8-7851c4ff0416', '\000\000\000\015_millrace_key\000\000\000\003bob\000\000\000\022_millrace_position\000\000\000\012orders/0/3\000\000\000\016_millrace_time\000\000\000\0332027-01-02T14:15:22.777424Z', 'behind the dead letter');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (5, '2027-01-02 14:15:22.795779+00', '2027-01-02 14:15:22.795779+00', NULL, '2027-01-02 14:15:22.779042+00', '336:00:00', 0, true, false, '\017\367\363\205?\254\241\225Y\207\337\212\342~\021\365', 'billing', 'charge', 'orders', '01a2d6c1-4f9a-7baa-9a52-fff5d8c049af', 'cy', NULL, '01a2d6c1-4f9a-7baa-9a52-fff5d8c049af', '\000\000\000\016_millrace_time\000\000\000\0332027-01-02T14:15:22.779042Z\000\000\000\015_millrace_key\000\000\000\002cy\000\000\000\022_millrace_position\000\000\000\012orders/0/5', 'behind the retry');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (7, '2027-01-02 14:15:22.819889+00', '2027-01-02 15:00:48.787642+00', '2027-01-02 14:15:22.819889+00', '2027-01-02 14:15:22.813834+00', '336:00:00', 1, true, true, '\223\201ZjM\020\024l\033\262I\305\316NE\326', 'warehouse', 'saga:commands', 'commands', '01a2d6c1-4fbd-7b04-a3a2-3fb91ed8d457', 'command-stored/do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge', 'the bank is busy', '01a2d6c1-4fbd-7b04-a3a2-3fb91ed8d457', '\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb4-764f-8912-928728a2159e\000\000\000\011saga_name\000\000\000\005order\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa6-768a-beac-e66f08b0dcf6\000\000\000\022_millrace_position\000\000\000\014commands/0/9\000\000\000\016_millrace_time\000\000\000\0332027-01-02T14:15:22.813834Z\000\000\000\016correlation_id\000\000\000\016command-stored\000\000\000\007saga_id\000\000\000\016command-stored\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\015_millrace_key\000\000\000?command-stored/do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge', '{"ID":"command-stored","Shelf":"shelf 7"}');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (8, '2027-01-02 14:15:22.827563+00', NULL, '2027-01-02 14:15:22.827563+00', '2027-01-02 14:15:22.820891+00', '336:00:00', 1, true, true, '\336"\016\025&\251w\345.\204f\363\266e\321\325', 'warehouse', 'saga:commands', 'commands', '01a2d6c1-4fc4-74b4-87af-1d82146b1e40', 'overdue/do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge', 'the card cannot be read', '01a2d6c1-4fc4-74b4-87af-1d82146b1e40', '\000\000\000\016_millrace_time\000\000\000\0332027-01-02T14:15:22.820891Z\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\011saga_name\000\000\000\004rush\000\000\000\007saga_id\000\000\000\007overdue\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb1-7273-a9ad-71b53c4ba685\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge\000\000\000\015_millrace_key\000\000\0008overdue/do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge\000\000\000\016correlation_id\000\000\000\007overdue\000\000\000\011saga_kind\000\000\000\002do\000\000\000\014saga_expires\000\000\000\0242027-01-09T15:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fbc-70ff-a125-10502bd46515\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\022_millrace_position\000\000\000\015commands/0/12', '{"ID":"overdue","Shelf":"shelf 7"}');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (9, '2027-01-02 14:15:23.027371+00', '2027-01-02 14:15:23.027371+00', NULL, '2027-01-02 14:15:23.027024+00', '336:00:00', 0, true, false, '\026r\223{]\020\322\250\337pD\367\230\000G\011', 'billing', '(inbox) webhooks', 'webhooks', 'stored 1', 'webhook', NULL, 'stored 1', '\000\000\000\015_millrace_key\000\000\000\007webhook\000\000\000\016_millrace_time\000\000\000\0362027-01-02T14:15:23.027024814Z', 'stored 1');
INSERT INTO millrace.inbox OVERRIDING SYSTEM VALUE VALUES (10, '2027-01-02 14:15:23.029651+00', '2027-01-02 14:15:23.029651+00', NULL, '2027-01-02 14:15:23.029452+00', '336:00:00', 0, true, false, '\026r\223{]\020\322\250\337pD\367\230\000G\011', 'billing', '(inbox) webhooks', 'webhooks', 'stored 2', 'webhook', NULL, 'stored 2', '\000\000\000\016_millrace_time\000\000\000\0362027-01-02T14:15:23.029452956Z\000\000\000\015_millrace_key\000\000\000\007webhook', 'stored 2');
INSERT INTO millrace.inbox_lanes VALUES (NULL, NULL, 0, 0, '8\267\007\2158\233\001\315\356\362\343\237u\303f\273', 'billing', 'charge', 'orders', NULL);
INSERT INTO millrace.inbox_lanes VALUES ('2027-01-02 15:20:48.933213+00', NULL, 0, 0, '\017\367\363\205?\254\241\225Y\207\337\212\342~\021\365', 'billing', 'charge', 'orders', NULL);
INSERT INTO millrace.inbox_lanes VALUES ('2027-01-02 15:00:48.787642+00', NULL, 0, 0, '\223\201ZjM\020\024l\033\262I\305\316NE\326', 'warehouse', 'saga:commands', 'commands', NULL);
INSERT INTO millrace.inbox_lanes VALUES (NULL, NULL, 0, 0, '\336"\016\025&\251w\345.\204f\363\266e\321\325', 'warehouse', 'saga:commands', 'commands', NULL);
INSERT INTO millrace.inbox_lanes VALUES ('2027-01-02 14:15:23.027371+00', NULL, 0, 0, '\026r\223{]\020\322\250\337pD\367\230\000G\011', 'billing', '(inbox) webhooks', 'webhooks', NULL);
INSERT INTO millrace.millrace_migrations VALUES (1, '2027-01-02 14:15:22.680013+00');
INSERT INTO millrace.millrace_migrations VALUES (2, '2027-01-02 14:15:22.680013+00');
INSERT INTO millrace.millrace_migrations VALUES (3, '2027-01-02 14:15:22.680013+00');
INSERT INTO millrace.millrace_migrations VALUES (4, '2027-01-02 14:15:22.680013+00');
INSERT INTO millrace.millrace_migrations VALUES (5, '2027-01-02 14:15:22.680013+00');
INSERT INTO millrace.outbox VALUES (1, '2027-01-02 14:15:22.754749+00', '01a2d6c1-4f82-71f0-bc8d-76b6ad398f3a', 'orders', 'eve', '', 'in a gap');
INSERT INTO millrace.outbox VALUES (2, '2027-01-02 14:15:22.765181+00', '01a2d6c1-4f89-74c6-8d80-f4931fae2646', 'orders', 'ann', '', 'handled 1');
INSERT INTO millrace.outbox VALUES (3, '2027-01-02 14:15:22.773634+00', '01a2d6c1-4f95-70a6-b929-dc108d071e60', 'orders', 'ann', '', 'handled 2');
INSERT INTO millrace.outbox VALUES (4, '2027-01-02 14:15:22.775607+00', '01a2d6c1-4f97-7773-85db-fd95097e0fe6', 'orders', 'ann', '', 'unread');
INSERT INTO millrace.outbox VALUES (5, '2027-01-02 14:15:22.77689+00', '01a2d6c1-4f98-7c2b-be68-757bccfc4805', 'orders', 'bob', '', 'dead letter');
INSERT INTO millrace.outbox VALUES (6, '2027-01-02 14:15:22.777424+00', '01a2d6c1-4f99-74df-96d8-7851c4ff0416', 'orders', 'bob', '', 'behind the dead letter');
INSERT INTO millrace.outbox VALUES (7, '2027-01-02 14:15:22.778105+00', '01a2d6c1-4f9a-7043-98dd-e56baada91ad', 'orders', 'cy', '', 'retrying');
INSERT INTO millrace.outbox VALUES (8, '2027-01-02 14:15:22.779042+00', '01a2d6c1-4f9a-7baa-9a52-fff5d8c049af', 'orders', 'cy', '', 'behind the retry');
INSERT INTO millrace.outbox VALUES (9, '2027-01-02 14:15:22.781345+00', '01a2d6c1-4f9c-7afd-8225-c95502ab00ad', 'orders', 'dee', '', 'dead and discarded');
INSERT INTO millrace.outbox VALUES (10, '2027-01-02 14:15:22.782526+00', '01a2d6c1-4f9e-7706-b442-1493217e4c94', 'orders', 'dee', '', 'after the discarded');
INSERT INTO millrace.outbox VALUES (11, '2027-01-02 14:15:22.783171+00', '01a2d6c1-4f9f-7144-b470-60729b87296f', 'invoices', 'invoice', '', 'parked');
INSERT INTO millrace.outbox VALUES (12, '2027-01-02 14:15:22.784231+00', '01a2d6c1-4fa0-71d2-9734-af80da441836', 'invoices', 'invoice', '', 'behind the parked');
INSERT INTO millrace.outbox VALUES (13, '2027-01-02 14:15:22.785808+00', '01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8', 'commands', 'finished/do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\010finished\000\000\000\007saga_id\000\000\000\010finished\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order', '{"ID":"finished","Shelf":""}');
INSERT INTO millrace.outbox VALUES (14, '2027-01-02 14:15:22.788428+00', '01a2d6c1-4fa4-73ff-853d-2375b1e25801', 'commands', 'stuck/do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\005stuck\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\005stuck\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa3-7d60-b535-28e1c15e658c\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve\000\000\000\015saga_reply_to\000\000\000\007replies', '{"ID":"stuck","Shelf":""}');
INSERT INTO millrace.outbox VALUES (15, '2027-01-02 14:15:22.791254+00', '01a2d6c1-4fa7-714a-bbbe-b9b017acce61', 'commands', 'command-stored/do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\016command-stored\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\016command-stored\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa6-768a-be40-ab84b4592ddd\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z', '{"ID":"command-stored","Shelf":""}');
INSERT INTO millrace.outbox VALUES (16, '2027-01-02 14:15:22.793384+00', '01a2d6c1-4fa9-73a8-962b-b6cbb3efb725', 'commands', 'command-on-topic/do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\020command-on-topic\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\020command-on-topic\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa8-7695-8d2d-8594456756b0\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve\000\000\000\015saga_reply_to\000\000\000\007replies', '{"ID":"command-on-topic","Shelf":""}');
INSERT INTO millrace.outbox VALUES (17, '2027-01-02 14:15:22.796682+00', '01a2d6c1-4fac-79a5-8084-39ec80c6a9c8', 'commands', 'reply-on-topic/do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\016reply-on-topic\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\016reply-on-topic\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve', '{"ID":"reply-on-topic","Shelf":""}');
INSERT INTO millrace.outbox VALUES (18, '2027-01-02 14:15:22.798333+00', '01a2d6c1-4fad-797f-98ec-9d791ba3b018', 'replies', 'finished', '\000\000\000\016correlation_id\000\000\000\010finished\000\000\000\014causation_id\000\000\000$01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8\000\000\000\007saga_id\000\000\000\010finished\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve\000\000\000\014saga_outcome\000\000\000\002ok\000\000\000\011saga_name\000\000\000\005order', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (19, '2027-01-02 14:15:22.799148+00', '01a2d6c1-4fae-7e24-9a40-01fe21427fca', 'commands', 'reply-in-outbox/do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\017reply-in-outbox\000\000\000\007saga_id\000\000\000\017reply-in-outbox\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fae-7bda-868c-e21303d89337\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order', '{"ID":"reply-in-outbox","Shelf":""}');
INSERT INTO millrace.outbox VALUES (20, '2027-01-02 14:15:22.800466+00', '01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065', 'commands', 'undo-on-topic/do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\015undo-on-topic\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\015undo-on-topic\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3', '{"ID":"undo-on-topic","Shelf":""}');
INSERT INTO millrace.outbox VALUES (21, '2027-01-02 14:15:22.801537+00', '01a2d6c1-4fb1-75e2-a753-c38cefa3acc7', 'commands', 'overdue/do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\007overdue\000\000\000\011saga_name\000\000\000\004rush\000\000\000\007saga_id\000\000\000\007overdue\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-09T15:15:22Z', '{"ID":"overdue","Shelf":""}');
INSERT INTO millrace.outbox VALUES (22, '2027-01-02 14:15:22.804903+00', '01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7', 'replies', 'stuck', '\000\000\000\016correlation_id\000\000\000\005stuck\000\000\000\014causation_id\000\000\000$01a2d6c1-4fa4-73ff-853d-2375b1e25801\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\005stuck\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (23, '2027-01-02 14:15:22.805361+00', '01a2d6c1-4fb4-764f-8912-928728a2159e', 'replies', 'command-stored', '\000\000\000\016correlation_id\000\000\000\016command-stored\000\000\000\014causation_id\000\000\000$01a2d6c1-4fa7-714a-bbbe-b9b017acce61\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\016command-stored\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (24, '2027-01-02 14:15:22.807505+00', '01a2d6c1-4fb7-763d-9c63-2cecddd1013f', 'replies', 'command-on-topic', '\000\000\000\016correlation_id\000\000\000\020command-on-topic\000\000\000\014causation_id\000\000\000$01a2d6c1-4fa9-73a8-962b-b6cbb3efb725\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\020command-on-topic\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (25, '2027-01-02 14:15:22.808432+00', '01a2d6c1-4fb8-73c8-adf1-5c69a035d3d5', 'replies', 'reply-on-topic', '\000\000\000\016correlation_id\000\000\000\016reply-on-topic\000\000\000\014causation_id\000\000\000$01a2d6c1-4fac-79a5-8084-39ec80c6a9c8\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\016reply-on-topic\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (26, '2027-01-02 14:15:22.809443+00', '01a2d6c1-4fb9-7527-b336-7823e87f61e8', 'replies', 'reply-in-outbox', '\000\000\000\016correlation_id\000\000\000\017reply-in-outbox\000\000\000\014causation_id\000\000\000$01a2d6c1-4fae-7e24-9a40-01fe21427fca\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\017reply-in-outbox\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (27, '2027-01-02 14:15:22.809633+00', '01a2d6c1-4fb9-7276-aa9e-0454db07dd1d', 'commands', 'finished/do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\010finished\000\000\000\014causation_id\000\000\000$01a2d6c1-4fad-797f-98ec-9d791ba3b018\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\010finished\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa1-709b-a35b-44389e27e179\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z', '{"ID":"finished","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (28, '2027-01-02 14:15:22.811596+00', '01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e', 'replies', 'undo-on-topic', '\000\000\000\016correlation_id\000\000\000\015undo-on-topic\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\015undo-on-topic\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve\000\000\000\014saga_outcome\000\000\000\002ok', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (35, '2027-01-02 14:15:22.819297+00', '01a2d6c1-4fc2-7937-bb90-6aee6e3541aa', 'commands', 'undo-on-topic/do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\015undo-on-topic\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\015undo-on-topic\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb0-7240-903a-8b4ecc1e1468\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e', '{"ID":"undo-on-topic","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (38, '2027-01-02 14:15:22.825946+00', '01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f', 'replies', 'undo-on-topic', '\000\000\000\016correlation_id\000\000\000\015undo-on-topic\000\000\000\014causation_id\000\000\000$01a2d6c1-4fc2-7937-bb90-6aee6e3541aa\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\015undo-on-topic\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge\000\000\000\014saga_outcome\000\000\000\010rejected', 'the card is declined');
INSERT INTO millrace.outbox VALUES (39, '2027-01-02 14:15:22.829112+00', '01a2d6c1-4fcc-7bb9-8ea4-e1d36782b6a1', 'commands', 'undo-on-topic/undo/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve', '\000\000\000\016_millrace_type\000\000\000\007release\000\000\000\016correlation_id\000\000\000\015undo-on-topic\000\000\000\013saga_action\000\000\000\007reserve\000\000\000\014causation_id\000\000\000$01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f\000\000\000\011saga_kind\000\000\000\004undo\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3\000\000\000\012saga_token\000\000\0003undo/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\016saga_committed\000\000\000\004true\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\015undo-on-topic\000\000\000\015saga_reply_to\000\000\000\007replies', '{"ID":"undo-on-topic","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (40, '2027-01-02 14:15:22.975031+00', '01a2d6c1-505e-7e38-8e03-2b6b4f7d70ac', 'replies', 'reply-in-outbox', '\000\000\000\016correlation_id\000\000\000\017reply-in-outbox\000\000\000\014causation_id\000\000\000$01a2d6c1-4fc0-79f3-8a97-1e61f3cac408\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\017reply-in-outbox\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge\000\000\000\014saga_outcome\000\000\000\002ok', '');
INSERT INTO millrace.outbox VALUES (29, '2027-01-02 14:15:22.812187+00', '01a2d6c1-4fbc-70ff-a125-10502bd46515', 'replies', 'overdue', '\000\000\000\016correlation_id\000\000\000\007overdue\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb1-75e2-a753-c38cefa3acc7\000\000\000\014saga_outcome\000\000\000\002ok\000\000\000\011saga_name\000\000\000\004rush\000\000\000\007saga_id\000\000\000\007overdue\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve', '"shelf 7"');
INSERT INTO millrace.outbox VALUES (31, '2027-01-02 14:15:22.814322+00', '01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b', 'commands', 'stuck/do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\005stuck\000\000\000\007saga_id\000\000\000\005stuck\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7\000\000\000\011saga_name\000\000\000\005order', '{"ID":"stuck","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (32, '2027-01-02 14:15:22.815662+00', '01a2d6c1-4fbf-76a7-8fd9-4316c6b01958', 'commands', 'command-on-topic/do/1/01a2d6c1-4fa8-7695-8ddc-e7822cd5d595/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\020command-on-topic\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa8-7695-8ddc-e7822cd5d595/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb7-763d-9c63-2cecddd1013f\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\020command-on-topic\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa8-7695-8ddc-e7822cd5d595', '{"ID":"command-on-topic","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (34, '2027-01-02 14:15:22.818021+00', '01a2d6c1-4fc1-7995-b325-63f85c8a62cc', 'replies', 'finished', '\000\000\000\016correlation_id\000\000\000\010finished\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb9-7276-aa9e-0454db07dd1d\000\000\000\014saga_outcome\000\000\000\002ok\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\010finished\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge', '');
INSERT INTO millrace.outbox VALUES (30, '2027-01-02 14:15:22.813834+00', '01a2d6c1-4fbd-7b04-a3a2-3fb91ed8d457', 'commands', 'command-stored/do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\016command-stored\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb4-764f-8912-928728a2159e\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\016command-stored\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fa6-768a-beac-e66f08b0dcf6\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge', '{"ID":"command-stored","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (33, '2027-01-02 14:15:22.816847+00', '01a2d6c1-4fc0-79f3-8a97-1e61f3cac408', 'commands', 'reply-in-outbox/do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\017reply-in-outbox\000\000\000\014causation_id\000\000\000$01a2d6c1-4fb9-7527-b336-7823e87f61e8\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\017reply-in-outbox\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fae-7bda-86e2-6ec81b4f730c\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:22Z', '{"ID":"reply-in-outbox","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (36, '2027-01-02 14:15:22.820891+00', '01a2d6c1-4fc4-74b4-87af-1d82146b1e40', 'commands', 'overdue/do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge', '\000\000\000\016_millrace_type\000\000\000\006charge\000\000\000\016correlation_id\000\000\000\007overdue\000\000\000\014saga_expires\000\000\000\0242027-01-09T15:15:22Z\000\000\000\014causation_id\000\000\000$01a2d6c1-4fbc-70ff-a125-10502bd46515\000\000\000\011saga_name\000\000\000\004rush\000\000\000\007saga_id\000\000\000\007overdue\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-4fb1-7273-a9ad-71b53c4ba685\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge\000\000\000\015saga_reply_to\000\000\000\007replies', '{"ID":"overdue","Shelf":"shelf 7"}');
INSERT INTO millrace.outbox VALUES (37, '2027-01-02 14:15:22.821811+00', '01a2d6c1-4fc5-7bab-9d82-63e4f6c55dc5', 'replies', 'stuck', '\000\000\000\016correlation_id\000\000\000\005stuck\000\000\000\014causation_id\000\000\000$01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b\000\000\000\012saga_token\000\000\0000do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge\000\000\000\014saga_outcome\000\000\000\002ok\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\005stuck', '');
INSERT INTO millrace.outbox VALUES (41, '2027-01-02 14:15:23.022531+00', '01a2d6c1-508e-74fd-93e3-f49b574dd567', 'commands', 'command-in-outbox/do/1/01a2d6c1-508d-78ea-a3e9-dd60e462950d/reserve', '\000\000\000\016_millrace_type\000\000\000\007reserve\000\000\000\016correlation_id\000\000\000\021command-in-outbox\000\000\000\012saga_token\000\000\0001do/1/01a2d6c1-508d-78ea-a3e9-dd60e462950d/reserve\000\000\000\015saga_reply_to\000\000\000\007replies\000\000\000\014saga_expires\000\000\000\0242027-01-10T14:15:23Z\000\000\000\011saga_name\000\000\000\005order\000\000\000\007saga_id\000\000\000\021command-in-outbox\000\000\000\011saga_kind\000\000\000\002do\000\000\000\010saga_key\000\000\000$01a2d6c1-508d-78ea-a3e9-dd60e462950d', '{"ID":"command-in-outbox","Shelf":""}');
INSERT INTO millrace.outbox VALUES (42, '2027-01-02 14:15:23.023323+00', '01a2d6c1-508f-70c4-81e9-7b411997931d', 'orders', 'ann', '', 'pending');
INSERT INTO millrace.outbox VALUES (43, '2027-01-02 14:15:23.023914+00', '01a2d6c1-508f-7bc6-bacf-549b3d001c9e', 'orders', 'bob', '', 'pending');
INSERT INTO millrace.outbox VALUES (44, '2027-01-02 14:15:23.024422+00', '01a2d6c1-5090-73f7-ae3b-631e1ea02215', 'orders', 'cy', '', 'pending');
INSERT INTO millrace.outbox VALUES (45, '2027-01-02 14:15:23.024852+00', '01a2d6c1-5090-7b52-aaed-51563faa8a0e', 'invoices', 'invoice', '', 'pending');
INSERT INTO millrace.outbox_cursor VALUES (39, '{[1,2)}');
INSERT INTO millrace.outbox_delayed OVERRIDING SYSTEM VALUE VALUES ('2027-01-02 15:15:23.025201+00', 1, '01a2d6c1-5091-7b58-89cb-04c033f0ed8a', 'orders', 'fay', '', 'delayed');
INSERT INTO millrace.outbox_delayed OVERRIDING SYSTEM VALUE VALUES ('2027-02-01 14:15:23.026674+00', 2, 'next month', 'orders', 'fay', '', 'not yet due');
INSERT INTO millrace.outbox_parked VALUES (12, '2027-01-02 14:15:22.784231+00', '01a2d6c1-4fa0-71d2-9734-af80da441836', 'invoices', 'invoice', '', 'behind the parked', '2027-01-02 14:15:22.795069+00', 0, NULL, NULL);
INSERT INTO millrace.outbox_parked VALUES (11, '2027-01-02 14:15:22.783171+00', '01a2d6c1-4f9f-7144-b470-60729b87296f', 'invoices', 'invoice', '', 'parked', '2027-01-02 14:15:22.795069+00', 1, 'refused by the broker: the topic does not exist', '2027-01-02 14:15:23.865613+00');
INSERT INTO millrace.processed_events VALUES ('billing', '01a2d6c1-4f89-74c6-8d80-f4931fae2646', 'charge', '2027-01-02 14:15:22.765181+00', '2027-01-02 14:15:22.781686+00', '2027-01-16 14:15:22.781686+00');
INSERT INTO millrace.processed_events VALUES ('billing', '01a2d6c1-4f95-70a6-b929-dc108d071e60', 'charge', '2027-01-02 14:15:22.773634+00', '2027-01-02 14:15:22.783946+00', '2027-01-16 14:15:22.783946+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8', 'saga:commands', '2027-01-02 14:15:22.785808+00', '2027-01-02 14:15:22.796345+00', '2027-01-16 14:15:22.796345+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fa4-73ff-853d-2375b1e25801', 'saga:commands', '2027-01-02 14:15:22.788428+00', '2027-01-02 14:15:22.800914+00', '2027-01-16 14:15:22.800914+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fa7-714a-bbbe-b9b017acce61', 'saga:commands', '2027-01-02 14:15:22.791254+00', '2027-01-02 14:15:22.801904+00', '2027-01-16 14:15:22.801904+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fac-79a5-8084-39ec80c6a9c8', 'saga:commands', '2027-01-02 14:15:22.796682+00', '2027-01-02 14:15:22.806906+00', '2027-01-16 14:15:22.806906+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fa9-73a8-962b-b6cbb3efb725', 'saga:commands', '2027-01-02 14:15:22.793384+00', '2027-01-02 14:15:22.807053+00', '2027-01-16 14:15:22.807053+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fad-797f-98ec-9d791ba3b018', 'saga:replies', '2027-01-02 14:15:22.798333+00', '2027-01-02 14:15:22.808238+00', '2027-01-16 14:15:22.808238+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fae-7e24-9a40-01fe21427fca', 'saga:commands', '2027-01-02 14:15:22.799148+00', '2027-01-02 14:15:22.808814+00', '2027-01-16 14:15:22.808814+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065', 'saga:commands', '2027-01-02 14:15:22.800466+00', '2027-01-02 14:15:22.810913+00', '2027-01-16 14:15:22.810913+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fb1-75e2-a753-c38cefa3acc7', 'saga:commands', '2027-01-02 14:15:22.801537+00', '2027-01-02 14:15:22.811426+00', '2027-01-16 14:15:22.811426+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7', 'saga:replies', '2027-01-02 14:15:22.804903+00', '2027-01-02 14:15:22.81266+00', '2027-01-16 14:15:22.81266+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fb4-764f-8912-928728a2159e', 'saga:replies', '2027-01-02 14:15:22.805361+00', '2027-01-02 14:15:22.813348+00', '2027-01-16 14:15:22.813348+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fb7-763d-9c63-2cecddd1013f', 'saga:replies', '2027-01-02 14:15:22.807505+00', '2027-01-02 14:15:22.815016+00', '2027-01-16 14:15:22.815016+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fb9-7527-b336-7823e87f61e8', 'saga:replies', '2027-01-02 14:15:22.809443+00', '2027-01-02 14:15:22.816235+00', '2027-01-16 14:15:22.816235+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fb9-7276-aa9e-0454db07dd1d', 'saga:commands', '2027-01-02 14:15:22.809633+00', '2027-01-02 14:15:22.817009+00', '2027-01-16 14:15:22.817009+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e', 'saga:replies', '2027-01-02 14:15:22.811596+00', '2027-01-02 14:15:22.817731+00', '2027-01-16 14:15:22.817731+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fbc-70ff-a125-10502bd46515', 'saga:replies', '2027-01-02 14:15:22.812187+00', '2027-01-02 14:15:22.819042+00', '2027-01-16 14:15:22.819042+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b', 'saga:commands', '2027-01-02 14:15:22.814322+00', '2027-01-02 14:15:22.821382+00', '2027-01-16 14:15:22.821382+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fc1-7995-b325-63f85c8a62cc', 'saga:replies', '2027-01-02 14:15:22.818021+00', '2027-01-02 14:15:22.824489+00', '2027-01-16 14:15:22.824489+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fc2-7937-bb90-6aee6e3541aa', 'saga:commands', '2027-01-02 14:15:22.819297+00', '2027-01-02 14:15:22.825468+00', '2027-01-16 14:15:22.825468+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fc5-7bab-9d82-63e4f6c55dc5', 'saga:replies', '2027-01-02 14:15:22.821811+00', '2027-01-02 14:15:22.827414+00', '2027-01-16 14:15:22.827414+00');
INSERT INTO millrace.processed_events VALUES ('shop', '01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f', 'saga:replies', '2027-01-02 14:15:22.825946+00', '2027-01-02 14:15:22.828104+00', '2027-01-16 14:15:22.828104+00');
INSERT INTO millrace.processed_events VALUES ('billing', '01a2d6c1-4f9c-7afd-8225-c95502ab00ad', 'charge', '2027-01-02 14:15:22.781345+00', '2027-01-02 14:15:22.868212+00', '2027-01-16 14:15:22.868212+00');
INSERT INTO millrace.processed_events VALUES ('billing', '01a2d6c1-4f9e-7706-b442-1493217e4c94', 'charge', '2027-01-02 14:15:22.782526+00', '2027-01-02 14:15:22.903599+00', '2027-01-16 14:15:22.903599+00');
INSERT INTO millrace.processed_events VALUES ('warehouse', '01a2d6c1-4fc0-79f3-8a97-1e61f3cac408', 'saga:commands', '2027-01-02 14:15:22.816847+00', '2027-01-02 14:15:22.974149+00', '2027-01-16 14:15:22.974149+00');
INSERT INTO millrace.processed_events VALUES ('billing', 'stored 1', '(inbox) webhooks', '2027-01-02 14:15:23.027024+00', '2027-01-02 14:15:23.027371+00', '2027-01-16 14:15:23.027371+00');
INSERT INTO millrace.processed_events VALUES ('billing', 'stored 2', '(inbox) webhooks', '2027-01-02 14:15:23.029452+00', '2027-01-02 14:15:23.029651+00', '2027-01-16 14:15:23.029651+00');
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa3-7d60-b535-28e1c15e658c', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa6-768a-be40-ab84b4592ddd', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa8-7695-8d2d-8594456756b0', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fae-7bda-868c-e21303d89337', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3', '2027-01-10 14:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8', '2027-01-09 15:15:22+00', 1, 'done', '"shelf 7"', NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa1-709b-a35b-44389e27e179', '2027-01-10 14:15:22+00', 1, 'done', NULL, NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b', '2027-01-10 14:15:22+00', 1, 'done', NULL, NULL);
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fb0-7240-903a-8b4ecc1e1468', '2027-01-10 14:15:22+00', 1, 'open', NULL, 'do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge');
INSERT INTO millrace.saga_steps VALUES ('01a2d6c1-4fae-7bda-86e2-6ec81b4f730c', '2027-01-10 14:15:22+00', 1, 'done', NULL, NULL);
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.796439+00', '2027-01-02 14:15:22.796439+00', '2027-01-03 14:15:22.79644+00', '2027-01-03 14:15:22.79644+00', 1, 'reply-on-topic', 'order', 'running', 'replies', '{"run":"01a2d6c1-4fac-70d8-9d81-d75a055b6f11","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"reserve","phase":"do","awaiting":true,"deadline":86400000000000,"attempt":1,"sends":1,"horizon":86400000000000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"}]}', '{"ID":"reply-on-topic","Shelf":""}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.790942+00', '2027-01-02 14:15:22.790942+00', '2027-01-03 14:15:22.813674+00', '2027-01-03 14:15:22.790943+00', 1, 'command-stored', 'order', 'running', 'replies', '{"run":"01a2d6c1-4fa6-768a-be54-e4e993db2137","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"charge","phase":"do","awaiting":true,"deadline":86400022731000,"attempt":1,"sends":1,"horizon":86400022731000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":22731000,"kind":"done","step":"reserve"},{"after":22731000,"kind":"sent","step":"charge","detail":"charge"}]}', '{"ID":"command-stored","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.792589+00', '2027-01-02 14:15:22.792589+00', '2027-01-03 14:15:22.815337+00', '2027-01-03 14:15:22.79259+00', 1, 'command-on-topic', 'order', 'running', 'replies', '{"run":"01a2d6c1-4fa8-7695-8d90-7f7a2f4d849f","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"charge","phase":"do","awaiting":true,"deadline":86400022747000,"attempt":1,"sends":1,"horizon":86400022747000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":22747000,"kind":"done","step":"reserve"},{"after":22747000,"kind":"sent","step":"charge","detail":"charge"}]}', '{"ID":"command-on-topic","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.798876+00', '2027-01-02 14:15:22.798876+00', '2027-01-03 14:15:22.816387+00', '2027-01-03 14:15:22.798877+00', 1, 'reply-in-outbox', 'order', 'running', 'replies', '{"run":"01a2d6c1-4fae-7bda-86bf-425b56dbd31e","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"charge","phase":"do","awaiting":true,"deadline":86400017510000,"attempt":1,"sends":1,"horizon":86400017510000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":17510000,"kind":"done","step":"reserve"},{"after":17510000,"kind":"sent","step":"charge","detail":"charge"}]}', '{"ID":"reply-in-outbox","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.801256+00', '2027-01-02 14:15:22.801256+00', '2027-01-02 15:15:22.819838+00', '2027-01-02 15:15:22.801257+00', 1, 'overdue', 'rush', 'running', 'replies', '{"run":"01a2d6c1-4fb1-7273-a9a9-6a416c093080","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"charge","phase":"do","awaiting":true,"deadline":3600018581000,"attempt":1,"sends":1,"horizon":3600018581000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":18581000,"kind":"done","step":"reserve"},{"after":18581000,"kind":"sent","step":"charge","detail":"charge"}]}', '{"ID":"overdue","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.785521+00', '2027-01-02 14:15:22.825547+00', '2027-02-01 14:15:22.824644+00', '2027-02-01 14:15:22.824644+00', 1, 'finished', 'order', 'completed', '', '{"run":"01a2d6c1-4fa1-709b-a3cd-db8c3dd3135a","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","phase":"end","horizon":86400023507000,"no_return":true,"finished":true,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":23507000,"kind":"done","step":"reserve"},{"after":23507000,"kind":"sent","step":"charge","detail":"charge"},{"after":39123000,"kind":"done","step":"charge"},{"after":39123000,"kind":"done","step":"ship"},{"after":39123000,"kind":"finished","detail":"completed"}]}', '{"ID":"finished","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.788038+00', '2027-01-02 14:15:22.828413+00', NULL, NULL, 1, 'stuck', 'order', 'stuck', 'replies', '{"run":"01a2d6c1-4fa3-7d60-b5d6-4c6f7b4b25f7","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"ship","phase":"do","failures":1,"problem":"there is no van","stuck":true,"horizon":86400025426000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":25426000,"kind":"done","step":"reserve"},{"after":25426000,"kind":"sent","step":"charge","detail":"charge"},{"after":39941000,"kind":"done","step":"charge"},{"after":39941000,"kind":"failed","step":"ship","detail":"there is no van"},{"after":39941000,"kind":"stuck","step":"ship","detail":"there is no van"}]}', '{"ID":"stuck","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:22.800213+00', '2027-01-02 14:15:22.828927+00', '2027-01-03 14:15:22.828666+00', '2027-01-03 14:15:22.800214+00', 1, 'undo-on-topic', 'order', 'compensating', 'replies', '{"run":"01a2d6c1-4fb0-7240-900c-c65d96abafe0","born":1798899322,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"reserve","phase":"undo","awaiting":true,"deadline":86400028452000,"attempt":1,"sends":1,"committed":true,"horizon":86400028452000,"back":true,"turn":{"after":28452000,"kind":"rejected","step":"charge","detail":"the card is declined"},"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"},{"after":18257000,"kind":"done","step":"reserve"},{"after":18257000,"kind":"sent","step":"charge","detail":"charge"},{"after":28452000,"kind":"rejected","step":"charge","detail":"the card is declined"},{"after":28452000,"kind":"undo sent","step":"reserve","detail":"release"}]}', '{"ID":"undo-on-topic","Shelf":"shelf 7"}');
INSERT INTO millrace.sagas VALUES ('2027-01-02 14:15:23.022101+00', '2027-01-02 14:15:23.022101+00', '2027-01-03 14:15:23.022102+00', '2027-01-03 14:15:23.022102+00', 1, 'command-in-outbox', 'order', 'running', 'replies', '{"run":"01a2d6c1-508d-78ea-a3ef-a5d34ac9a3d5","born":1798899323,"steps":["reserve","charge","ship"],"reply_to":"replies","step":"reserve","phase":"do","awaiting":true,"deadline":86400000000000,"attempt":1,"sends":1,"horizon":86400000000000,"history":[{"kind":"started"},{"kind":"sent","step":"reserve","detail":"reserve"}]}', '{"ID":"command-in-outbox","Shelf":""}');
INSERT INTO public.effects VALUES (1, 'ann', 'handled 1');
INSERT INTO public.effects VALUES (2, 'ann', 'handled 2');
INSERT INTO public.effects VALUES (3, 'finished', 'reserve');
INSERT INTO public.effects VALUES (4, 'stuck', 'reserve');
INSERT INTO public.effects VALUES (5, 'command-stored', 'reserve');
INSERT INTO public.effects VALUES (6, 'command-on-topic', 'reserve');
INSERT INTO public.effects VALUES (7, 'reply-on-topic', 'reserve');
INSERT INTO public.effects VALUES (8, 'reply-in-outbox', 'reserve');
INSERT INTO public.effects VALUES (9, 'undo-on-topic', 'reserve');
INSERT INTO public.effects VALUES (10, 'overdue', 'reserve');
INSERT INTO public.effects VALUES (11, 'finished', 'charge');
INSERT INTO public.effects VALUES (12, 'stuck', 'charge');
INSERT INTO public.effects VALUES (13, 'finished', 'ship from shelf 7');
INSERT INTO public.effects VALUES (14, 'finished', 'completed');
INSERT INTO public.effects VALUES (15, 'dee', 'after the discarded');
INSERT INTO public.effects VALUES (16, 'reply-in-outbox', 'charge');
INSERT INTO public.effects VALUES (17, 'http', 'first');
INSERT INTO public.on_broker VALUES (1, '01a2d6c1-4f89-74c6-8d80-f4931fae2646', 'orders', 'ann', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f89-74c6-8d80-f4931fae2646,2027-01-02T14:15:22.765181Z,ann}', 'handled 1');
INSERT INTO public.on_broker VALUES (2, '01a2d6c1-4f95-70a6-b929-dc108d071e60', 'orders', 'ann', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f95-70a6-b929-dc108d071e60,2027-01-02T14:15:22.773634Z,ann}', 'handled 2');
INSERT INTO public.on_broker VALUES (3, '01a2d6c1-4f97-7773-85db-fd95097e0fe6', 'orders', 'ann', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f97-7773-85db-fd95097e0fe6,2027-01-02T14:15:22.775607Z,ann}', 'unread');
INSERT INTO public.on_broker VALUES (4, '01a2d6c1-4f98-7c2b-be68-757bccfc4805', 'orders', 'bob', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f98-7c2b-be68-757bccfc4805,2027-01-02T14:15:22.77689Z,bob}', 'dead letter');
INSERT INTO public.on_broker VALUES (5, '01a2d6c1-4f99-74df-96d8-7851c4ff0416', 'orders', 'bob', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f99-74df-96d8-7851c4ff0416,2027-01-02T14:15:22.777424Z,bob}', 'behind the dead letter');
INSERT INTO public.on_broker VALUES (6, '01a2d6c1-4f9a-7043-98dd-e56baada91ad', 'orders', 'cy', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f9a-7043-98dd-e56baada91ad,2027-01-02T14:15:22.778105Z,cy}', 'retrying');
INSERT INTO public.on_broker VALUES (7, '01a2d6c1-4f9a-7baa-9a52-fff5d8c049af', 'orders', 'cy', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f9a-7baa-9a52-fff5d8c049af,2027-01-02T14:15:22.779042Z,cy}', 'behind the retry');
INSERT INTO public.on_broker VALUES (8, '01a2d6c1-4f9c-7afd-8225-c95502ab00ad', 'orders', 'dee', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f9c-7afd-8225-c95502ab00ad,2027-01-02T14:15:22.781345Z,dee}', 'dead and discarded');
INSERT INTO public.on_broker VALUES (9, '01a2d6c1-4f9e-7706-b442-1493217e4c94', 'orders', 'dee', '{_watermill_message_uuid,_millrace_time,_millrace_key}', '{01a2d6c1-4f9e-7706-b442-1493217e4c94,2027-01-02T14:15:22.782526Z,dee}', 'after the discarded');
INSERT INTO public.on_broker VALUES (10, '01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8', 'commands', 'finished/do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires,saga_name}', '{01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8,2027-01-02T14:15:22.785808Z,finished/do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve,reserve,finished,finished,do,01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a,do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve,replies,2027-01-10T14:15:22Z,order}', '{"ID":"finished","Shelf":""}');
INSERT INTO public.on_broker VALUES (11, '01a2d6c1-4fa4-73ff-853d-2375b1e25801', 'commands', 'stuck/do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_expires,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to}', '{01a2d6c1-4fa4-73ff-853d-2375b1e25801,2027-01-02T14:15:22.788428Z,stuck/do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve,reserve,stuck,2027-01-10T14:15:22Z,order,stuck,do,01a2d6c1-4fa3-7d60-b535-28e1c15e658c,do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve,replies}', '{"ID":"stuck","Shelf":""}');
INSERT INTO public.on_broker VALUES (12, '01a2d6c1-4fa7-714a-bbbe-b9b017acce61', 'commands', 'command-stored/do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires}', '{01a2d6c1-4fa7-714a-bbbe-b9b017acce61,2027-01-02T14:15:22.791254Z,command-stored/do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve,reserve,command-stored,order,command-stored,do,01a2d6c1-4fa6-768a-be40-ab84b4592ddd,do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve,replies,2027-01-10T14:15:22Z}', '{"ID":"command-stored","Shelf":""}');
INSERT INTO public.on_broker VALUES (13, '01a2d6c1-4fa9-73a8-962b-b6cbb3efb725', 'commands', 'command-on-topic/do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_expires,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to}', '{01a2d6c1-4fa9-73a8-962b-b6cbb3efb725,2027-01-02T14:15:22.793384Z,command-on-topic/do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve,reserve,command-on-topic,2027-01-10T14:15:22Z,order,command-on-topic,do,01a2d6c1-4fa8-7695-8d2d-8594456756b0,do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve,replies}', '{"ID":"command-on-topic","Shelf":""}');
INSERT INTO public.on_broker VALUES (14, '01a2d6c1-4fac-79a5-8084-39ec80c6a9c8', 'commands', 'reply-on-topic/do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_reply_to,saga_expires,saga_name,saga_id,saga_kind,saga_key,saga_token}', '{01a2d6c1-4fac-79a5-8084-39ec80c6a9c8,2027-01-02T14:15:22.796682Z,reply-on-topic/do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve,reserve,reply-on-topic,replies,2027-01-10T14:15:22Z,order,reply-on-topic,do,01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c,do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve}', '{"ID":"reply-on-topic","Shelf":""}');
INSERT INTO public.on_broker VALUES (15, '01a2d6c1-4fad-797f-98ec-9d791ba3b018', 'replies', 'finished', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_id,saga_token,saga_outcome,saga_name}', '{01a2d6c1-4fad-797f-98ec-9d791ba3b018,2027-01-02T14:15:22.798333Z,finished,finished,01a2d6c1-4fa1-7a97-a52f-53121e4dd1b8,finished,do/1/01a2d6c1-4fa1-709b-a3b0-e7c4fd95316a/reserve,ok,order}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (16, '01a2d6c1-4fae-7e24-9a40-01fe21427fca', 'commands', 'reply-in-outbox/do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires,saga_name}', '{01a2d6c1-4fae-7e24-9a40-01fe21427fca,2027-01-02T14:15:22.799148Z,reply-in-outbox/do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve,reserve,reply-in-outbox,reply-in-outbox,do,01a2d6c1-4fae-7bda-868c-e21303d89337,do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve,replies,2027-01-10T14:15:22Z,order}', '{"ID":"reply-in-outbox","Shelf":""}');
INSERT INTO public.on_broker VALUES (17, '01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065', 'commands', 'undo-on-topic/do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_token,saga_reply_to,saga_expires,saga_name,saga_id,saga_kind,saga_key}', '{01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065,2027-01-02T14:15:22.800466Z,undo-on-topic/do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve,reserve,undo-on-topic,do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve,replies,2027-01-10T14:15:22Z,order,undo-on-topic,do,01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3}', '{"ID":"undo-on-topic","Shelf":""}');
INSERT INTO public.on_broker VALUES (18, '01a2d6c1-4fb1-75e2-a753-c38cefa3acc7', 'commands', 'overdue/do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires}', '{01a2d6c1-4fb1-75e2-a753-c38cefa3acc7,2027-01-02T14:15:22.801537Z,overdue/do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve,reserve,overdue,rush,overdue,do,01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8,do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve,replies,2027-01-09T15:15:22Z}', '{"ID":"overdue","Shelf":""}');
INSERT INTO public.on_broker VALUES (25, '01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e', 'replies', 'undo-on-topic', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e,2027-01-02T14:15:22.811596Z,undo-on-topic,undo-on-topic,01a2d6c1-4fb0-75a1-8a55-e2e6ee2e8065,order,undo-on-topic,do/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (32, '01a2d6c1-4fc2-7937-bb90-6aee6e3541aa', 'commands', 'undo-on-topic/do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires,causation_id}', '{01a2d6c1-4fc2-7937-bb90-6aee6e3541aa,2027-01-02T14:15:22.819297Z,undo-on-topic/do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge,charge,undo-on-topic,order,undo-on-topic,do,01a2d6c1-4fb0-7240-903a-8b4ecc1e1468,do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge,replies,2027-01-10T14:15:22Z,01a2d6c1-4fbb-7635-bbb2-9dad80cd1b8e}', '{"ID":"undo-on-topic","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (33, '01a2d6c1-4fc4-74b4-87af-1d82146b1e40', 'commands', 'overdue/do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_expires,causation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to}', '{01a2d6c1-4fc4-74b4-87af-1d82146b1e40,2027-01-02T14:15:22.820891Z,overdue/do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge,charge,overdue,2027-01-09T15:15:22Z,01a2d6c1-4fbc-70ff-a125-10502bd46515,rush,overdue,do,01a2d6c1-4fb1-7273-a9ad-71b53c4ba685,do/1/01a2d6c1-4fb1-7273-a9ad-71b53c4ba685/charge,replies}', '{"ID":"overdue","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (19, '01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7', 'replies', 'stuck', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7,2027-01-02T14:15:22.804903Z,stuck,stuck,01a2d6c1-4fa4-73ff-853d-2375b1e25801,order,stuck,do/1/01a2d6c1-4fa3-7d60-b535-28e1c15e658c/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (23, '01a2d6c1-4fb9-7527-b336-7823e87f61e8', 'replies', 'reply-in-outbox', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fb9-7527-b336-7823e87f61e8,2027-01-02T14:15:22.809443Z,reply-in-outbox,reply-in-outbox,01a2d6c1-4fae-7e24-9a40-01fe21427fca,order,reply-in-outbox,do/1/01a2d6c1-4fae-7bda-868c-e21303d89337/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (27, '01a2d6c1-4fbd-7b04-a3a2-3fb91ed8d457', 'commands', 'command-stored/do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_reply_to,saga_expires,causation_id,saga_name,saga_id,saga_kind,saga_key,saga_token}', '{01a2d6c1-4fbd-7b04-a3a2-3fb91ed8d457,2027-01-02T14:15:22.813834Z,command-stored/do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge,charge,command-stored,replies,2027-01-10T14:15:22Z,01a2d6c1-4fb4-764f-8912-928728a2159e,order,command-stored,do,01a2d6c1-4fa6-768a-beac-e66f08b0dcf6,do/1/01a2d6c1-4fa6-768a-beac-e66f08b0dcf6/charge}', '{"ID":"command-stored","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (28, '01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b', 'commands', 'stuck/do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires,causation_id,saga_name}', '{01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b,2027-01-02T14:15:22.814322Z,stuck/do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge,charge,stuck,stuck,do,01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b,do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge,replies,2027-01-10T14:15:22Z,01a2d6c1-4fb3-77f4-8d0e-667d859cc5b7,order}', '{"ID":"stuck","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (31, '01a2d6c1-4fc1-7995-b325-63f85c8a62cc', 'replies', 'finished', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_outcome,saga_name,saga_id,saga_token}', '{01a2d6c1-4fc1-7995-b325-63f85c8a62cc,2027-01-02T14:15:22.818021Z,finished,finished,01a2d6c1-4fb9-7276-aa9e-0454db07dd1d,ok,order,finished,do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge}', '');
INSERT INTO public.on_broker VALUES (20, '01a2d6c1-4fb4-764f-8912-928728a2159e', 'replies', 'command-stored', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fb4-764f-8912-928728a2159e,2027-01-02T14:15:22.805361Z,command-stored,command-stored,01a2d6c1-4fa7-714a-bbbe-b9b017acce61,order,command-stored,do/1/01a2d6c1-4fa6-768a-be40-ab84b4592ddd/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (21, '01a2d6c1-4fb7-763d-9c63-2cecddd1013f', 'replies', 'command-on-topic', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fb7-763d-9c63-2cecddd1013f,2027-01-02T14:15:22.807505Z,command-on-topic,command-on-topic,01a2d6c1-4fa9-73a8-962b-b6cbb3efb725,order,command-on-topic,do/1/01a2d6c1-4fa8-7695-8d2d-8594456756b0/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (22, '01a2d6c1-4fb8-73c8-adf1-5c69a035d3d5', 'replies', 'reply-on-topic', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fb8-73c8-adf1-5c69a035d3d5,2027-01-02T14:15:22.808432Z,reply-on-topic,reply-on-topic,01a2d6c1-4fac-79a5-8084-39ec80c6a9c8,order,reply-on-topic,do/1/01a2d6c1-4fac-70d8-9dd7-4bb8dd73ef1c/reserve,ok}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (24, '01a2d6c1-4fb9-7276-aa9e-0454db07dd1d', 'commands', 'finished/do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,causation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires}', '{01a2d6c1-4fb9-7276-aa9e-0454db07dd1d,2027-01-02T14:15:22.809633Z,finished/do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge,charge,finished,01a2d6c1-4fad-797f-98ec-9d791ba3b018,order,finished,do,01a2d6c1-4fa1-709b-a35b-44389e27e179,do/1/01a2d6c1-4fa1-709b-a35b-44389e27e179/charge,replies,2027-01-10T14:15:22Z}', '{"ID":"finished","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (26, '01a2d6c1-4fbc-70ff-a125-10502bd46515', 'replies', 'overdue', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_outcome,saga_name,saga_id,saga_token}', '{01a2d6c1-4fbc-70ff-a125-10502bd46515,2027-01-02T14:15:22.812187Z,overdue,overdue,01a2d6c1-4fb1-75e2-a753-c38cefa3acc7,ok,rush,overdue,do/1/01a2d6c1-4fb1-7273-a9f8-c340e80cd9d8/reserve}', '"shelf 7"');
INSERT INTO public.on_broker VALUES (29, '01a2d6c1-4fbf-76a7-8fd9-4316c6b01958', 'commands', 'command-on-topic/do/1/01a2d6c1-4fa8-7695-8ddc-e7822cd5d595/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_token,saga_reply_to,saga_expires,causation_id,saga_name,saga_id,saga_kind,saga_key}', '{01a2d6c1-4fbf-76a7-8fd9-4316c6b01958,2027-01-02T14:15:22.815662Z,command-on-topic/do/1/01a2d6c1-4fa8-7695-8ddc-e7822cd5d595/charge,charge,command-on-topic,do/1/01a2d6c1-4fa8-7695-8ddc-e7822cd5d595/charge,replies,2027-01-10T14:15:22Z,01a2d6c1-4fb7-763d-9c63-2cecddd1013f,order,command-on-topic,do,01a2d6c1-4fa8-7695-8ddc-e7822cd5d595}', '{"ID":"command-on-topic","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (30, '01a2d6c1-4fc0-79f3-8a97-1e61f3cac408', 'commands', 'reply-in-outbox/do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,causation_id,saga_name,saga_id,saga_kind,saga_key,saga_token,saga_reply_to,saga_expires}', '{01a2d6c1-4fc0-79f3-8a97-1e61f3cac408,2027-01-02T14:15:22.816847Z,reply-in-outbox/do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge,charge,reply-in-outbox,01a2d6c1-4fb9-7527-b336-7823e87f61e8,order,reply-in-outbox,do,01a2d6c1-4fae-7bda-86e2-6ec81b4f730c,do/1/01a2d6c1-4fae-7bda-86e2-6ec81b4f730c/charge,replies,2027-01-10T14:15:22Z}', '{"ID":"reply-in-outbox","Shelf":"shelf 7"}');
INSERT INTO public.on_broker VALUES (34, '01a2d6c1-4fc5-7bab-9d82-63e4f6c55dc5', 'replies', 'stuck', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_token,saga_outcome,saga_name,saga_id}', '{01a2d6c1-4fc5-7bab-9d82-63e4f6c55dc5,2027-01-02T14:15:22.821811Z,stuck,stuck,01a2d6c1-4fbd-7928-8ee7-bfbd3ede340b,do/1/01a2d6c1-4fa3-7d60-b5b0-a5e7e798019b/charge,ok,order,stuck}', '');
INSERT INTO public.on_broker VALUES (35, '01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f', 'replies', 'undo-on-topic', '{_watermill_message_uuid,_millrace_time,_millrace_key,correlation_id,causation_id,saga_name,saga_id,saga_token,saga_outcome}', '{01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f,2027-01-02T14:15:22.825946Z,undo-on-topic,undo-on-topic,01a2d6c1-4fc2-7937-bb90-6aee6e3541aa,order,undo-on-topic,do/1/01a2d6c1-4fb0-7240-903a-8b4ecc1e1468/charge,rejected}', 'the card is declined');
INSERT INTO public.on_broker VALUES (36, '01a2d6c1-4fcc-7bb9-8ea4-e1d36782b6a1', 'commands', 'undo-on-topic/undo/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve', '{_watermill_message_uuid,_millrace_time,_millrace_key,_millrace_type,correlation_id,saga_action,causation_id,saga_kind,saga_key,saga_token,saga_expires,saga_committed,saga_name,saga_id,saga_reply_to}', '{01a2d6c1-4fcc-7bb9-8ea4-e1d36782b6a1,2027-01-02T14:15:22.829112Z,undo-on-topic/undo/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve,release,undo-on-topic,reserve,01a2d6c1-4fc9-7bd7-931b-aec0ce4f107f,undo,01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3,undo/1/01a2d6c1-4fb0-7240-90b8-95d4eeb42ca3/reserve,2027-01-10T14:15:22Z,true,order,undo-on-topic,replies}', '{"ID":"undo-on-topic","Shelf":"shelf 7"}');
SELECT pg_catalog.setval('millrace.inbox_seq_seq', 10, true);
SELECT pg_catalog.setval('millrace.outbox_delayed_n_seq', 2, true);
SELECT pg_catalog.setval('millrace.outbox_seq', 45, true);
SELECT pg_catalog.setval('public.effects_n_seq', 17, true);
SELECT pg_catalog.setval('public.on_broker_n_seq', 36, true);
ALTER TABLE ONLY millrace.http_keys
    ADD CONSTRAINT http_keys_pkey PRIMARY KEY (caller, key);
ALTER TABLE ONLY millrace.inbox
    ADD CONSTRAINT inbox_event_id_consumer_handler_key UNIQUE (event_id, consumer, handler);
ALTER TABLE ONLY millrace.inbox_lanes
    ADD CONSTRAINT inbox_lanes_pkey PRIMARY KEY (lane);
ALTER TABLE ONLY millrace.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (lane, seq);
ALTER TABLE ONLY millrace.inbox_probation
    ADD CONSTRAINT inbox_probation_pkey PRIMARY KEY (event_id, consumer, handler);
ALTER TABLE ONLY millrace.millrace_migrations
    ADD CONSTRAINT millrace_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY millrace.outbox_cursor
    ADD CONSTRAINT outbox_cursor_pkey PRIMARY KEY (high);
ALTER TABLE ONLY millrace.outbox_delayed
    ADD CONSTRAINT outbox_delayed_pkey PRIMARY KEY (id);
ALTER TABLE ONLY millrace.outbox_lease
    ADD CONSTRAINT outbox_lease_pkey PRIMARY KEY (singleton);
ALTER TABLE ONLY millrace.outbox_parked
    ADD CONSTRAINT outbox_parked_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY millrace.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY millrace.processed_events
    ADD CONSTRAINT processed_events_pkey PRIMARY KEY (consumer, handler, event_id);
ALTER TABLE ONLY millrace.processed_horizons
    ADD CONSTRAINT processed_horizons_pkey PRIMARY KEY (consumer, handler);
ALTER TABLE ONLY millrace.saga_steps
    ADD CONSTRAINT saga_steps_pkey PRIMARY KEY (key);
ALTER TABLE ONLY millrace.sagas
    ADD CONSTRAINT sagas_pkey PRIMARY KEY (id, name);
ALTER TABLE ONLY public.effects
    ADD CONSTRAINT effects_pkey PRIMARY KEY (n);
ALTER TABLE ONLY public.on_broker
    ADD CONSTRAINT on_broker_pkey PRIMARY KEY (n);
CREATE INDEX http_keys_expiry ON millrace.http_keys USING btree (expires_at);
CREATE INDEX inbox_backlog ON millrace.inbox USING btree (consumer COLLATE "POSIX", num_nulls(due_at), stored_at) INCLUDE (due_at);
CREATE INDEX inbox_dead ON millrace.inbox USING btree (seq) WHERE (due_at IS NULL);
CREATE INDEX inbox_lanes_due ON millrace.inbox_lanes USING btree (consumer, topic, handler, ((careful > 0)), due_at) WHERE (due_at IS NOT NULL);
CREATE INDEX inbox_lanes_held ON millrace.inbox_lanes USING btree (held_until) WHERE (held_until IS NOT NULL);
CREATE INDEX outbox_delayed_due ON millrace.outbox_delayed USING btree (deliver_at, n);
CREATE INDEX outbox_parked_due ON millrace.outbox_parked USING btree (retry_at) WHERE (retry_at IS NOT NULL);
CREATE INDEX outbox_parked_key ON millrace.outbox_parked USING btree (topic, key, seq);
CREATE INDEX processed_events_expiry ON millrace.processed_events USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX saga_steps_expiry ON millrace.saga_steps USING btree (expires_at);
CREATE INDEX sagas_status ON millrace.sagas USING btree (status, status_at);
CREATE INDEX sagas_wake ON millrace.sagas USING btree (watcher, wake_at) WHERE (wake_at IS NOT NULL);
