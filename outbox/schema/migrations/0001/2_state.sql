-- State ---------------------------------------------------------------------------------------

-- A strand is the unit of order: one (topic, key), or one message that has no key.
CREATE FUNCTION @schema@.strand_of(topic text, key text, id uuid) RETURNS bytea LANGUAGE sql STABLE
RETURN substr(sha256(coalesce(
    convert_to(topic, 'UTF8') || '\x00'::bytea || convert_to(key, 'UTF8'),
    uuid_send(id))), 1, 16);

CREATE FUNCTION @schema@.lane_of(strand bytea) RETURNS smallint LANGUAGE sql IMMUTABLE
RETURN get_byte(strand, 0) % 16;

-- Kept in the queues, so that a relay can bound a batch before it reads any content.
CREATE FUNCTION @schema@.size_of(m @schema@.message) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN octet_length(m.topic) + coalesce(octet_length(m.key), 0)
    + coalesce(octet_length(m.payload), 0) + coalesce(octet_length(m.headers::text), 0);

-- These rows are only ever locked, so the table cannot bloat.
CREATE TABLE @schema@.lane (lane smallint PRIMARY KEY);
INSERT INTO @schema@.lane SELECT generate_series(0, 15);

-- With a cache, sessions would draw numbers out of order.
CREATE SEQUENCE @schema@.seq CACHE 1;

-- The hot queue. Truncation is off because its lock would stall commits.
CREATE TABLE @schema@.pending (
    seq    bigint NOT NULL DEFAULT nextval('@schema@.seq'),
    since  timestamptz NOT NULL DEFAULT statement_timestamp(),
    id     uuid NOT NULL,
    size   integer NOT NULL,
    lane   smallint NOT NULL,
    strand bytea NOT NULL,
    topic  text NOT NULL,
    PRIMARY KEY (lane, seq)
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off
);

-- One row: no pending row has, or will have, a seq at or below seqs[lane + 1]. Each update
-- raises the key, so a backward index scan meets the live version first whatever vacuum does.
CREATE TABLE @schema@.floor (
    generation bigint PRIMARY KEY,
    seqs       bigint[] NOT NULL
);
INSERT INTO @schema@.floor VALUES (0, array_fill(0, ARRAY[16]));

CREATE TABLE @schema@.scheduled (
    deliver_at timestamptz NOT NULL,
    seq        bigint NOT NULL DEFAULT nextval('@schema@.seq'),
    id         uuid PRIMARY KEY,
    size       integer NOT NULL,
    strand     bytea NOT NULL,
    topic      text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX scheduled_due ON @schema@.scheduled (deliver_at, seq);

-- A strand has a hold exactly when it has parked rows. The hold describes the first of them,
-- which is DEAD when retry_at is null.
CREATE TABLE @schema@.hold (
    strand     bytea PRIMARY KEY,
    topic      text NOT NULL,
    attempts   integer NOT NULL,
    last_error text,
    retry_at   timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX hold_due ON @schema@.hold (topic, retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE @schema@.parked (
    position bigint GENERATED ALWAYS AS IDENTITY,
    seq      bigint NOT NULL,
    since    timestamptz NOT NULL,
    id       uuid PRIMARY KEY,
    size     integer NOT NULL,
    strand   bytea NOT NULL,
    topic    text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX parked_order ON @schema@.parked (strand, position);

-- A strand's messages were sent in the order of done_at, and then seq.
CREATE TABLE @schema@.done (
    id         uuid PRIMARY KEY,
    done_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    seq        bigint NOT NULL,
    attempts   integer NOT NULL,
    strand     bytea NOT NULL,
    outcome    text NOT NULL,
    sink       text,
    last_error text
);
CREATE INDEX done_dead ON @schema@.done (id) WHERE outcome = 'DEAD';
-- It finds recent rows at almost no cost to a turn.
CREATE INDEX done_recent ON @schema@.done USING brin (done_at) WITH (autosummarize = on);
