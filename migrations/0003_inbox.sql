-- Stored messages. A lane is a hash of consumer, handler, topic and key; a
-- message without a key has a lane to itself.
CREATE TABLE {schema}.inbox (
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    stored_at  timestamptz NOT NULL DEFAULT now(),
    due_at     timestamptz, -- NULL is a dead letter
    failed_at  timestamptz,
    event_time timestamptz,
    retention  interval NOT NULL DEFAULT '14 days', -- its consumer's, for the claim if it is discarded
    attempts   integer NOT NULL,
    vouched    boolean NOT NULL, -- known not to have run before, however old it is
    reached    boolean NOT NULL, -- an attempt got as far as the transaction
    lane       bytea NOT NULL,
    consumer   text COLLATE "C" NOT NULL,
    handler    text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    key        text, -- for people; the exact bytes are in headers
    error      text,
    uuid       bytea NOT NULL,
    headers    bytea NOT NULL,
    payload    bytea,
    PRIMARY KEY (lane, seq),
    UNIQUE (event_id, consumer, handler)
);
CREATE INDEX inbox_dead ON {schema}.inbox (seq) WHERE due_at IS NULL;
-- For counts and ages. The collation and the function keep other statements from
-- choosing it while the table is empty and every index looks as good.
CREATE INDEX inbox_backlog ON {schema}.inbox (consumer COLLATE "POSIX", num_nulls(due_at), stored_at) INCLUDE (due_at);

-- One row for each lane that has stored messages. Whoever changes a lane's
-- messages locks its row first, so none is missed and seq is the order of commit.
CREATE TABLE {schema}.inbox_lanes (
    due_at     timestamptz, -- that of the first message; NULL while a worker holds the lane
    held_until timestamptz,
    crashes    integer NOT NULL DEFAULT 0, -- holders in a row that never came back
    careful    integer NOT NULL DEFAULT 0, -- messages still to be run alone because of them
    lane       bytea PRIMARY KEY,
    consumer   text COLLATE "C" NOT NULL,
    handler    text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    holder     text
);
CREATE INDEX inbox_lanes_due ON {schema}.inbox_lanes (consumer, topic, handler, (careful > 0), due_at) WHERE due_at IS NOT NULL;
CREATE INDEX inbox_lanes_held ON {schema}.inbox_lanes (held_until) WHERE held_until IS NOT NULL;

-- The first messages that a process handles are noted here while they run. A note
-- that outlives its process points to a message that may have killed it.
CREATE UNLOGGED TABLE {schema}.inbox_probation (
    consumer text COLLATE "C" NOT NULL,
    handler  text COLLATE "C" NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    process  text NOT NULL,
    noted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (event_id, consumer, handler)
);

-- Whether a lane has stored messages, and which of many lanes have. These run in the
-- handler's transaction, so they pin their own plans, which must not depend on the
-- table having been empty.
CREATE FUNCTION {schema}.inbox_holds(lane bytea) RETURNS boolean LANGUAGE plpgsql STABLE STRICT SET enable_seqscan = off AS $$
BEGIN
    PERFORM FROM {schema}.inbox_lanes l WHERE l.lane = $1;
    RETURN FOUND;
END $$;

CREATE FUNCTION {schema}.inbox_held(lanes bytea[]) RETURNS SETOF bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT l.lane FROM {schema}.inbox_lanes l WHERE l.lane = ANY (lanes);
END $$;
