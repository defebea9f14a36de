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
