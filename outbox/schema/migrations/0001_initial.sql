CREATE SCHEMA IF NOT EXISTS @schema@;

CREATE TABLE @schema@.schema_version (
    version    integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Content -------------------------------------------------------------------------------------

-- A version 7 UUID with sub-millisecond time, so that new ids land at the end of each index.
CREATE FUNCTION @schema@.new_id() RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    micros bigint := date_part('epoch', clock_timestamp()) * 1000000;
BEGIN
    RETURN encode(
        int8send(((micros / 1000) << 16) | (7 << 12) | (micros % 1000 * 4))
            || substr(uuid_send(gen_random_uuid()), 9),
        'hex');
END
$$;

-- Written once. Each row has its state in exactly one of scheduled, pending, parked and done.
CREATE TABLE @schema@.message (
    id         uuid PRIMARY KEY DEFAULT @schema@.new_id(),
    topic      text NOT NULL,
    key        text,
    payload    bytea,
    headers    jsonb,
    deliver_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);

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
    id     uuid NOT NULL,
    size   integer NOT NULL,
    lane   smallint NOT NULL,
    strand bytea NOT NULL,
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
    strand     bytea NOT NULL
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
    id       uuid PRIMARY KEY,
    size     integer NOT NULL,
    strand   bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX parked_order ON @schema@.parked (strand, position);

CREATE TABLE @schema@.done (
    id         uuid PRIMARY KEY,
    done_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    attempts   integer NOT NULL,
    outcome    text NOT NULL,
    sink       text,
    last_error text
);
CREATE INDEX done_dead ON @schema@.done (id) WHERE outcome = 'DEAD';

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
    seen_at     timestamptz NOT NULL DEFAULT now()
);

-- The lanes that have pending rows, longest wait first. Relays call this up to a thousand
-- times a second; as a function it keeps its plan without a prepared statement.
CREATE FUNCTION @schema@.waiting_lanes() RETURNS smallint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    floors bigint[] := (SELECT seqs FROM @schema@.floor ORDER BY generation DESC LIMIT 1);
BEGIN
    RETURN ARRAY(
        SELECT l.number - 1
        FROM unnest(floors) WITH ORDINALITY l (floor, number),
        LATERAL (
            SELECT p.seq FROM @schema@.pending p
            WHERE p.lane = (l.number - 1)::smallint AND p.seq > l.floor ORDER BY p.seq LIMIT 1
        ) head
        ORDER BY head.seq);
END
$$;

-- The write path ------------------------------------------------------------------------------
-- It reads no table that a relay writes, which would fail SERIALIZABLE applications.

CREATE FUNCTION @schema@.max_payload_bytes() RETURNS integer LANGUAGE sql STABLE RETURN 4194304;

CREATE FUNCTION @schema@.set_max_payload_bytes(bytes integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF bytes IS NULL OR bytes NOT BETWEEN 1 AND 67108864 THEN
        RAISE 'outbox: the payload limit must be 1 to 67108864 bytes' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION @schema@.max_payload_bytes() RETURNS integer LANGUAGE sql STABLE RETURN %s', bytes);
END
$$;

-- A trigger, because a failed CHECK constraint would copy the payload into the server's log.
CREATE FUNCTION @schema@.check_message() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problem text := CASE
        WHEN coalesce(octet_length(NEW.topic), 0) NOT BETWEEN 1 AND 255 THEN
            format('the topic has %s bytes; the limit is 1 to 255', coalesce(octet_length(NEW.topic), 0))
        WHEN octet_length(NEW.key) > 1024 THEN
            format('the key has %s bytes; the limit is 1024', octet_length(NEW.key))
        WHEN octet_length(NEW.payload) > @schema@.max_payload_bytes() THEN
            format('the payload has %s bytes; the limit is %s, which set_max_payload_bytes() changes',
                octet_length(NEW.payload), @schema@.max_payload_bytes())
        WHEN NOT (isfinite(NEW.deliver_at) AND isfinite(NEW.created_at)) THEN
            'deliver_at and created_at must be finite'
        WHEN NEW.headers IS NULL OR NEW.headers = 'null' THEN
            NULL
        WHEN jsonb_typeof(NEW.headers) <> 'object' OR NEW.headers @? 'strict $.* ? (@.type() != "string")' THEN
            'headers must be a flat JSON object of strings'
        WHEN octet_length(NEW.headers::text) > 16384 THEN
            format('the headers have %s bytes as JSON; the limit is 16384', octet_length(NEW.headers::text))
        WHEN NEW.headers ?| '{outbox-id,outbox-key,outbox-tombstone}' THEN
            'the headers outbox-id, outbox-key and outbox-tombstone are set by the relay'
    END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE 'outbox: %', problem USING ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER check_message BEFORE INSERT ON @schema@.message
FOR EACH ROW EXECUTE FUNCTION @schema@.check_message();

-- Runs at COMMIT, when the transaction holds all its locks, so seq follows commit order.
CREATE FUNCTION @schema@.number_message() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    strand bytea := @schema@.strand_of(NEW.topic, NEW.key, NEW.id);
    size integer := @schema@.size_of(NEW);
BEGIN
    -- Otherwise a crash could take back a message that is already published.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF NEW.deliver_at > clock_timestamp() THEN
        INSERT INTO @schema@.scheduled (deliver_at, id, size, strand) VALUES (NEW.deliver_at, NEW.id, size, strand);
    ELSE
        INSERT INTO @schema@.pending (id, size, lane, strand) VALUES (NEW.id, size, @schema@.lane_of(strand), strand);
    END IF;
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER number_message AFTER INSERT ON @schema@.message
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION @schema@.number_message();

CREATE FUNCTION @schema@.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A logical replication worker copies the state tables too.
    IF NOT EXISTS (SELECT FROM pg_stat_subscription WHERE pid = pg_backend_pid()) THEN
        RAISE 'outbox: %', TG_ARGV[0] USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER refuse_change BEFORE UPDATE OR TRUNCATE ON @schema@.message
EXECUTE FUNCTION @schema@.refuse('messages cannot be updated or truncated');
CREATE TRIGGER refuse_replica_role BEFORE INSERT OR DELETE ON @schema@.message
EXECUTE FUNCTION @schema@.refuse('with session_replication_role = replica a message would never be sent; set it to origin');
ALTER TABLE @schema@.message ENABLE REPLICA TRIGGER refuse_replica_role;

-- Deleting a finished message deletes its state. An unsent one has to be discarded first.
CREATE FUNCTION @schema@.forget_messages() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    finished bigint;
BEGIN
    DELETE FROM @schema@.done WHERE id = ANY (ARRAY(SELECT id FROM deleted));
    GET DIAGNOSTICS finished = ROW_COUNT;
    IF finished < (SELECT count(*) FROM deleted) THEN
        RAISE 'outbox: an unsent message cannot be deleted' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER forget_messages AFTER DELETE ON @schema@.message REFERENCING OLD TABLE AS deleted
EXECUTE FUNCTION @schema@.forget_messages();

CREATE FUNCTION @schema@.enqueue(
    topic text, key text, payload bytea,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF id IS NULL THEN
        id := @schema@.new_id();
        INSERT INTO @schema@.message (id, topic, key, payload, headers, deliver_at)
        VALUES (id, topic, key, payload, headers, deliver_at);
    ELSE
        INSERT INTO @schema@.message (id, topic, key, payload, headers, deliver_at)
        VALUES (id, topic, key, payload, headers, deliver_at)
        ON CONFLICT ON CONSTRAINT message_pkey DO NOTHING;
    END IF;
    RETURN id;
END
$$;

-- An untyped payload resolves to this form. Read as bytea, it would lose its backslashes.
CREATE FUNCTION @schema@.enqueue(
    topic text, key text, payload text,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.enqueue(topic, key, convert_to(payload, 'UTF8'), headers, deliver_at, id);

CREATE FUNCTION @schema@.enqueue(
    topic text, key text, payload json,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.enqueue(topic, key, payload::text, headers, deliver_at, id);

CREATE FUNCTION @schema@.enqueue(
    topic text, key text, payload jsonb,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.enqueue(topic, key, payload::text, headers, deliver_at, id);

-- Reading -------------------------------------------------------------------------------------

CREATE VIEW @schema@.message_status AS
SELECT m.id, m.topic, m.key, m.payload, m.headers, m.deliver_at, m.created_at,
    CASE
        WHEN d.id IS NOT NULL THEN d.outcome
        WHEN s.id IS NOT NULL THEN 'SCHEDULED'
        WHEN p.id IS NULL THEN 'PENDING'
        WHEN p.id <> h.first_id THEN 'BLOCKED'
        WHEN h.retry_at IS NULL THEN 'DEAD'
        ELSE 'RETRYING'
    END AS status,
    CASE WHEN p.id = h.first_id THEN h.attempts ELSE coalesce(d.attempts, 0) END AS attempts,
    CASE WHEN p.id = h.first_id THEN h.last_error ELSE d.last_error END AS last_error,
    nullif(h.first_id, p.id) AS blocked_by,
    CASE WHEN d.outcome = 'SENT' THEN d.done_at END AS sent_at
FROM @schema@.message m
LEFT JOIN @schema@.done d ON d.id = m.id
LEFT JOIN @schema@.scheduled s ON s.id = m.id
LEFT JOIN @schema@.parked p ON p.id = m.id
LEFT JOIN (
    SELECT hold.*,
        (SELECT id FROM @schema@.parked WHERE strand = hold.strand ORDER BY position LIMIT 1) AS first_id
    FROM @schema@.hold
) h ON h.strand = p.strand;

-- Privileges ----------------------------------------------------------------------------------

-- Gives each role the least that it needs. Either may be left out.
CREATE FUNCTION @schema@.grant_access(application name DEFAULT NULL, relay name DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF application IS NOT NULL THEN
        EXECUTE format('
            GRANT USAGE ON SCHEMA @schema@ TO %1$I;
            GRANT SELECT, INSERT ON @schema@.message TO %1$I;
            GRANT SELECT ON @schema@.message_status TO %1$I;
            GRANT EXECUTE ON FUNCTION @schema@.enqueue(text, text, bytea, jsonb, timestamptz, uuid) TO %1$I',
            application);
    END IF;
    IF relay IS NOT NULL THEN
        EXECUTE format('
            GRANT USAGE ON SCHEMA @schema@ TO %1$I;
            GRANT SELECT ON @schema@.schema_version, @schema@.message, @schema@.message_status TO %1$I;
            GRANT SELECT, UPDATE ON @schema@.lane, @schema@.floor, @schema@.routing TO %1$I;
            GRANT SELECT, INSERT, DELETE ON @schema@.pending, @schema@.parked TO %1$I;
            GRANT SELECT, DELETE ON @schema@.scheduled TO %1$I;
            GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.hold, @schema@.done, @schema@.relay TO %1$I;
            GRANT SELECT, USAGE ON SEQUENCE @schema@.seq TO %1$I',
            relay);
    END IF;
END
$$;

-- These run with the owner's rights.
REVOKE EXECUTE ON FUNCTION
    @schema@.enqueue(text, text, bytea, jsonb, timestamptz, uuid),
    @schema@.check_message(), @schema@.number_message(), @schema@.forget_messages()
FROM PUBLIC;
