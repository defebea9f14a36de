-- One row for each saga, its history included. A step changes no indexed column as
-- a rule, and the fill factor leaves it room on the page, so it touches no index.
CREATE TABLE {schema}.sagas (
    started_at timestamptz NOT NULL,
    status_at  timestamptz NOT NULL, -- when the status last changed
    due_at     timestamptz,          -- when it next needs the orchestrator; once finished, when it is pruned
    wake_at    timestamptz,          -- when due_at is next looked at; not moved when due_at moves later
    version    integer NOT NULL,
    id         text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    status     text COLLATE "C" NOT NULL,
    watcher    text COLLATE "C" NOT NULL, -- who looks at wake_at: a reply topic, a missing definition, or '' for the pruner
    state      json NOT NULL,
    data       json NOT NULL,
    PRIMARY KEY (id, name)
) WITH (fillfactor = 50);
CREATE INDEX sagas_wake ON {schema}.sagas (watcher, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX sagas_status ON {schema}.sagas (status, status_at);

-- These two run in the handler's transaction, so they pin their own plans, which
-- must not depend on the table having been empty. Locking in order prevents deadlocks.
CREATE FUNCTION {schema}.sagas_lock(ids text[], names text[]) RETURNS SETOF {schema}.sagas LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT s.*
    FROM (SELECT DISTINCT id COLLATE "C", name COLLATE "C" FROM unnest(ids, names) k(id, name) ORDER BY 1, 2) k,
         LATERAL (SELECT * FROM {schema}.sagas WHERE id = k.id AND name = k.name FOR UPDATE) s;
END $$;

-- A due is in microseconds from the saga's start, or negative for none. An empty
-- data is unchanged.
CREATE FUNCTION {schema}.sagas_save(ids text[], names text[], statuses text[], watchers text[], dues bigint[], states text[], datas text[])
RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT *, CASE WHEN due >= 0 THEN due * interval '1 microsecond' END AS after
             FROM unnest(ids, names, statuses, watchers, dues, states, datas) r(id, name, status, watcher, due, state, data) LOOP
        UPDATE {schema}.sagas
           SET status = r.status, watcher = r.watcher, state = r.state::json, data = coalesce(nullif(r.data, '')::json, data),
               status_at = CASE WHEN status = r.status THEN status_at ELSE clock_timestamp() END,
               due_at = started_at + r.after,
               wake_at = CASE WHEN watcher = r.watcher AND wake_at < started_at + r.after THEN wake_at ELSE started_at + r.after END
         WHERE id = r.id AND name = r.name;
    END LOOP;
END $$;

-- A participant's row for one step of one saga, where the action and its undo meet.
CREATE TABLE {schema}.saga_steps (
    key        uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL, -- the latest of its commands'
    visits     integer NOT NULL DEFAULT 1,
    state      text NOT NULL, -- open, done, canceled or undone
    result     bytea,
    rejected   text -- the token of the action that was last rejected
) WITH (fillfactor = 80);
CREATE INDEX saga_steps_expiry ON {schema}.saga_steps (expires_at);
