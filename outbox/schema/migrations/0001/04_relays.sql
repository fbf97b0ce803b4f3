-- Relays --------------------------------------------------------------------------------------

-- One row: the fingerprint of the only routes that may publish, and when they first appeared.
CREATE TABLE @schema@.routing (
    fingerprint text PRIMARY KEY,
    since       timestamptz NOT NULL
);
INSERT INTO @schema@.routing VALUES ('', '-infinity');

CREATE TABLE @schema@.relay (
    id          text PRIMARY KEY,
    host        text NOT NULL,
    fingerprint text NOT NULL,
    since       timestamptz NOT NULL,
    seen_at     timestamptz NOT NULL DEFAULT now(),
    -- Past this moment it counts as gone.
    expires_at  timestamptz NOT NULL,
    sinks       jsonb NOT NULL
);

CREATE TABLE @schema@.pause (
    kind  text CHECK (kind IN ('topic', 'sink')),
    name  text,
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, name)
);

-- A relay takes a chore by moving busy_until, and keeps it by moving that on.
CREATE TABLE @schema@.chore (
    name       text PRIMARY KEY,
    relay      text NOT NULL,
    started_at timestamptz NOT NULL,
    busy_until timestamptz NOT NULL
);

-- The lanes that have pending rows, longest wait first. Relays call this up to a thousand
-- times a second; as a function it keeps its plan without a prepared statement.
CREATE FUNCTION @schema@.waiting_lanes() RETURNS smallint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT p.lane FROM @schema@.lane_progress p, LATERAL (
            SELECT since FROM unnest(p.waiting) r,
                LATERAL (SELECT since FROM @schema@.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq LIMIT 1) q
            LIMIT 1
        ) head
        ORDER BY head.since);
END
$$;
