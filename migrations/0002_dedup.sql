-- A claim: this handler of this consumer has had the event's effect.
CREATE TABLE {schema}.processed_events (
    consumer     text COLLATE "C" NOT NULL,
    event_id     text COLLATE "C" NOT NULL,
    handler      text COLLATE "C" NOT NULL DEFAULT '',
    event_time   timestamptz,
    processed_at timestamptz NOT NULL DEFAULT now(),
    expires_at   timestamptz, -- NULL without an event_time: a repeat could not be told from a new event
    PRIMARY KEY (consumer, handler, event_id)
);
CREATE INDEX processed_events_expiry ON {schema}.processed_events (expires_at) WHERE expires_at IS NOT NULL;

-- The newest event_time among the claims that have been pruned.
CREATE TABLE {schema}.processed_horizons (
    consumer   text COLLATE "C" NOT NULL,
    handler    text COLLATE "C" NOT NULL,
    event_time timestamptz NOT NULL,
    PRIMARY KEY (consumer, handler)
);

-- Whether an event that was just claimed may have had a claim before. The insert
-- may have waited on the pruner, so this must look afresh: a volatile function
-- takes a new snapshot under READ COMMITTED, and a stricter level, which keeps
-- its snapshot, still shows the pruned claim beside the new one.
CREATE FUNCTION {schema}.maybe_pruned(consumer text, handler text, event_id text, event_time timestamptz)
RETURNS boolean LANGUAGE plpgsql VOLATILE SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM {schema}.processed_horizons h
               WHERE h.consumer = $1 AND h.handler = $2 AND h.event_time >= $4) THEN
        RETURN true;
    ELSIF current_setting('transaction_isolation') = 'read committed' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM {schema}.processed_events p
                   WHERE p.consumer = $1 AND p.handler = $2 AND p.event_id = $3 AND p.processed_at <> now());
END $$;

-- These two are inlined where they are called.
CREATE FUNCTION {schema}.claim_expiry(event_time timestamptz, retention interval) RETURNS timestamptz LANGUAGE sql STABLE
RETURN CASE WHEN event_time IS NOT NULL THEN greatest(event_time, now()) + retention END;

-- 1 for a claim that was just made, or 2 if an earlier one may have been pruned.
-- No claim is pruned within the hour, so a young event needs no looking.
CREATE FUNCTION {schema}.claim_verdict(consumer text, handler text, event_id text, event_time timestamptz) RETURNS integer LANGUAGE sql VOLATILE
RETURN CASE WHEN event_time < clock_timestamp() - interval '30 minutes'
    THEN 1 + {schema}.maybe_pruned(consumer, handler, event_id, event_time)::integer ELSE 1 END;

-- Claims one event. The answer is 0 for a repeat, or else the verdict, negated if the
-- inbox has messages in the lane. Hurried, it fails rather than wait for another claim.
CREATE FUNCTION {schema}.claim(consumer text, handler text, retention interval, event_id text, event_time timestamptz, lane bytea, hurried boolean)
RETURNS integer LANGUAGE plpgsql AS $$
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
    INSERT INTO {schema}.processed_events (consumer, handler, event_id, event_time, expires_at)
    VALUES ($1, $2, $4, $5, {schema}.claim_expiry($5, $3)) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        answer := {schema}.claim_verdict($1, $2, $4, $5) * CASE WHEN {schema}.inbox_holds(lane) THEN -1 ELSE 1 END;
    END IF;
    IF hurried THEN
        ignored := set_config('lock_timeout', lock_timeout, true);
    END IF;
    RETURN answer;
END $$;
