-- Printed by "outbox-relay schema". Applying it equals "outbox-relay migrate".

BEGIN;

CREATE SCHEMA IF NOT EXISTS outbox;

CREATE TABLE outbox.schema_version (
    version    integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Content -------------------------------------------------------------------------------------

-- A version 7 UUID with sub-millisecond time, so that new ids land at the end of each index.
CREATE FUNCTION outbox.new_id() RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    micros bigint := date_part('epoch', clock_timestamp()) * 1000000;
BEGIN
    RETURN encode(
        int8send(((micros / 1000) << 16) | (7 << 12) | (micros % 1000 * 4))
            || substr(uuid_send(gen_random_uuid()), 9),
        'hex');
END
$$;

-- Written once. Each row has its state in exactly one of scheduled, queue, parked and done.
CREATE TABLE outbox.message (
    id         uuid PRIMARY KEY DEFAULT outbox.new_id(),
    topic      text NOT NULL,
    key        text,
    payload    bytea,
    headers    jsonb,
    deliver_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- These two are set on a half message that was committed.
    producer_group text,
    transaction_id text,
    -- A replay is a copy. With keeps_id, consumers see the original's id on it.
    replay_of  uuid,
    keeps_id   boolean
);

-- The queue -----------------------------------------------------------------------------------
-- Sending a message changes none of its rows. A lane's progress says which numbers are left,
-- and a receipt covers a whole run of those that were sent.

-- A strand is the unit of order: one (topic, key), or one message that has no key.
CREATE FUNCTION outbox.strand_of(topic text, key text, id uuid) RETURNS bytea LANGUAGE sql STABLE
RETURN substr(sha256(coalesce(
    convert_to(topic, 'UTF8') || '\x00'::bytea || convert_to(key, 'UTF8'),
    uuid_send(id))), 1, 16);

CREATE FUNCTION outbox.lane_of(strand bytea) RETURNS smallint LANGUAGE sql IMMUTABLE
RETURN get_byte(strand, 0) % 16;

-- Kept in the queues, so that a relay can bound a batch before it reads any content.
CREATE FUNCTION outbox.size_of(m outbox.message) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN octet_length(m.topic) + coalesce(octet_length(m.key), 0)
    + coalesce(octet_length(m.payload), 0) + coalesce(octet_length(m.headers::text), 0);

-- Each lane has its own numbers. A sequence that was reset draws from lowest, well under those
-- in use, so that no number comes twice. These rows are only ever locked, so they cannot bloat.
CREATE TABLE outbox.lane (
    lane    smallint PRIMARY KEY,
    lowest  bigint NOT NULL,
    numbers int8range NOT NULL
);
INSERT INTO outbox.lane
SELECT n, n << 56, int8range((n << 56) + (1::bigint << 48), (n + 1) << 56) FROM generate_series(0::bigint, 15) n;

-- With a cache, sessions would draw numbers out of order.
DO $$
DECLARE
    l outbox.lane;
    sequences text[];
BEGIN
    FOR l IN SELECT * FROM outbox.lane ORDER BY lane LOOP
        EXECUTE format('CREATE SEQUENCE outbox.seq_%s MINVALUE %s CACHE 1', l.lane, l.lowest);
        PERFORM setval('outbox.seq_' || l.lane, lower(l.numbers) - 1);
        sequences := sequences || format('%L::regclass', 'outbox.seq_' || l.lane);
    END LOOP;
    EXECUTE format('CREATE FUNCTION outbox.sequence_of(lane smallint) RETURNS regclass LANGUAGE sql IMMUTABLE RETURN (ARRAY[%s])[lane + 1]',
        array_to_string(sequences, ', '));
END
$$;

-- Call it only within an INSERT into queue, whose lock tells relays that a number may be out.
CREATE FUNCTION outbox.draw_number(strand bytea) RETURNS bigint LANGUAGE sql
RETURN nextval(outbox.sequence_of(outbox.lane_of(strand)));

-- A row is pending, or was sent by a lane turn. Truncation is off because its lock would stall commits.
CREATE TABLE outbox.queue (
    seq    bigint,
    since  timestamptz NOT NULL DEFAULT statement_timestamp(),
    id     uuid NOT NULL UNIQUE,
    size   integer NOT NULL,
    -- Where the content was. It is a hint: a restore or VACUUM FULL moves rows.
    place  tid NOT NULL,
    strand bytea NOT NULL,
    topic  text NOT NULL,
    -- A lane's rows are scattered over the table. Once vacuum has seen a backlog, turns read only this index.
    PRIMARY KEY (seq) INCLUDE (id, size, place, strand)
) WITH (autovacuum_vacuum_insert_scale_factor = 0.01, vacuum_truncate = off);

CREATE FUNCTION outbox.join_queue(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO outbox.queue (seq, id, size, place, strand, topic)
    SELECT outbox.draw_number(strand), id, outbox.size_of(m), m.ctid, strand, topic
    FROM unnest(ids) WITH ORDINALITY wanted (id, position) JOIN outbox.message m USING (id),
        LATERAL (SELECT outbox.strand_of(topic, key, id) AS strand) _
    ORDER BY position
$$;

-- One row a lane: the numbers that no turn has dealt with. Commits show out of order, so there
-- may be gaps before the last range. Each update raises the key, so a backward index scan meets
-- the live version first, however long an old snapshot holds back vacuum.
CREATE TABLE outbox.progress (
    lane       smallint,
    generation bigint,
    waiting    int8multirange NOT NULL,
    PRIMARY KEY (lane, generation)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
INSERT INTO outbox.progress SELECT lane, 0, multirange(numbers) FROM outbox.lane;

CREATE VIEW outbox.lane_progress AS
SELECT l.*, p.ctid AS progress_row, p.waiting FROM outbox.lane l,
    LATERAL (SELECT ctid, waiting FROM outbox.progress WHERE lane = l.lane ORDER BY generation DESC LIMIT 1) p;

-- One row: whoever drew a number up to seqs[lane + 1] has ended, so a gap there is for good.
CREATE TABLE outbox.horizon (
    generation bigint PRIMARY KEY,
    seqs       bigint[] NOT NULL
);
INSERT INTO outbox.horizon VALUES (0, array_fill(0, ARRAY[16]));

CREATE TABLE outbox.receipt (
    first_seq bigint NOT NULL,
    last_seq  bigint PRIMARY KEY,
    done_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    sink      text NOT NULL
);
-- It finds recent rows at almost no cost to a turn.
CREATE INDEX receipt_recent ON outbox.receipt USING brin (done_at) WITH (autosummarize = on);

-- A lane's rows come in the order of their numbers.
CREATE VIEW outbox.pending AS
SELECT p.lane, q.* FROM outbox.lane_progress p, unnest(p.waiting) r,
    LATERAL (SELECT * FROM outbox.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq) q;

CREATE VIEW outbox.receipted AS
SELECT q.ctid, q.id, q.seq, q.since, q.strand, r.done_at, r.sink, 'SENT' AS outcome FROM outbox.queue q,
    LATERAL (SELECT * FROM outbox.receipt WHERE last_seq >= q.seq ORDER BY last_seq LIMIT 1) r
WHERE r.first_seq <= q.seq;

-- Rows that are neither, because their sequence was set back. It reads every receipt.
CREATE VIEW outbox.stranded AS
SELECT q.* FROM (
    SELECT lag(last_seq, 1, -1::bigint) OVER (ORDER BY last_seq) + 1 AS gap_from, first_seq AS gap_until
    FROM (SELECT first_seq, last_seq FROM outbox.receipt UNION ALL SELECT 16::bigint << 56, 16::bigint << 56) covered
) gaps,
    unnest(int8multirange(int8range(gap_from, gap_until))
        - (SELECT range_agg(w) FROM outbox.lane_progress, unnest(waiting) w)) r,
    LATERAL (SELECT * FROM outbox.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq) q
WHERE gap_from < gap_until;

-- The highest number that each lane is known to have drawn, and whether its sequence was reset.
-- That is read after the snapshot was taken, so it can trail for no other reason.
CREATE VIEW outbox.numbering AS
SELECT lane, highest, coalesce(pg_sequence_last_value(outbox.sequence_of(lane)), lowest) < highest
    OR EXISTS (SELECT FROM outbox.queue WHERE seq >= lowest AND seq < lower(numbers) ORDER BY seq OFFSET 0) AS broken
FROM outbox.lane_progress, LATERAL (SELECT greatest(
    (SELECT max(lower(r)) - 1 FROM unnest(waiting) r),
    (SELECT seqs[lane + 1] FROM outbox.horizon ORDER BY generation DESC LIMIT 1),
    (SELECT seq FROM outbox.queue WHERE seq >= lowest AND seq < upper(numbers) ORDER BY seq DESC LIMIT 1)) AS highest OFFSET 0) _;

-- Off the queue: delayed, held back, or finished in another way than by a lane turn ------------

CREATE TABLE outbox.scheduled (
    deliver_at timestamptz NOT NULL,
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    id         uuid PRIMARY KEY,
    strand     bytea NOT NULL,
    topic      text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX scheduled_due ON outbox.scheduled (deliver_at, seq);

-- A strand has a hold exactly when it has parked rows. The hold describes the first of them,
-- which is DEAD when retry_at is null.
CREATE TABLE outbox.hold (
    strand     bytea PRIMARY KEY,
    topic      text NOT NULL,
    attempts   integer NOT NULL,
    last_error text,
    retry_at   timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX hold_due ON outbox.hold (topic, retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE outbox.parked (
    position bigint GENERATED ALWAYS AS IDENTITY,
    seq      bigint NOT NULL,
    since    timestamptz NOT NULL,
    id       uuid PRIMARY KEY,
    size     integer NOT NULL,
    strand   bytea NOT NULL,
    topic    text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX parked_order ON outbox.parked (strand, position);

CREATE TABLE outbox.done (
    id         uuid PRIMARY KEY,
    done_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    seq        bigint NOT NULL,
    attempts   integer NOT NULL,
    strand     bytea NOT NULL,
    outcome    text NOT NULL,
    sink       text,
    last_error text
);
CREATE INDEX done_dead ON outbox.done (id) WHERE outcome = 'DEAD';
CREATE INDEX done_recent ON outbox.done USING brin (done_at) WITH (autosummarize = on);

-- A strand's messages were sent in the order of done_at, and then seq.
CREATE VIEW outbox.finished AS
SELECT id, done_at, seq, outcome, sink FROM outbox.done
UNION ALL
SELECT id, done_at, seq, outcome, sink FROM outbox.receipted;

-- Relays --------------------------------------------------------------------------------------

-- One row: the fingerprint of the only routes that may publish, and when they first appeared.
CREATE TABLE outbox.routing (
    fingerprint text PRIMARY KEY,
    since       timestamptz NOT NULL
);
INSERT INTO outbox.routing VALUES ('', '-infinity');

CREATE TABLE outbox.relay (
    id          text PRIMARY KEY,
    host        text NOT NULL,
    fingerprint text NOT NULL,
    since       timestamptz NOT NULL,
    seen_at     timestamptz NOT NULL DEFAULT now(),
    -- Past this moment it counts as gone.
    expires_at  timestamptz NOT NULL,
    sinks       jsonb NOT NULL
);

CREATE TABLE outbox.pause (
    kind  text CHECK (kind IN ('topic', 'sink')),
    name  text,
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, name)
);

-- A relay takes a chore by moving busy_until, and keeps it by moving that on.
CREATE TABLE outbox.chore (
    name       text PRIMARY KEY,
    relay      text NOT NULL,
    started_at timestamptz NOT NULL,
    busy_until timestamptz NOT NULL
);

-- The lanes that have pending rows, longest wait first. Relays call this up to a thousand
-- times a second; as a function it keeps its plan without a prepared statement.
CREATE FUNCTION outbox.waiting_lanes() RETURNS smallint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT p.lane FROM outbox.lane_progress p, LATERAL (
            SELECT since FROM unnest(p.waiting) r,
                LATERAL (SELECT since FROM outbox.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq LIMIT 1) q
            LIMIT 1
        ) head
        ORDER BY head.since);
END
$$;

-- The write path ------------------------------------------------------------------------------
-- It reads no table that a relay writes, which would fail SERIALIZABLE applications.

CREATE FUNCTION outbox.max_payload_bytes() RETURNS integer LANGUAGE sql STABLE RETURN 4194304;

CREATE FUNCTION outbox.set_max_payload_bytes(bytes integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF bytes IS NULL OR bytes NOT BETWEEN 1 AND 67108864 THEN
        RAISE 'outbox: the payload limit must be 1 to 67108864 bytes' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION outbox.max_payload_bytes() RETURNS integer LANGUAGE sql STABLE RETURN %s', bytes);
END
$$;

-- A trigger, because a failed CHECK constraint would copy the payload into the server's log.
-- Each transaction prepares anew every expression that it reaches, so these are kept small.
CREATE FUNCTION outbox.check_message() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    IF coalesce(octet_length(NEW.topic), 0) NOT BETWEEN 1 AND 255 THEN
        problem := format('the topic has %s bytes; the limit is 1 to 255', coalesce(octet_length(NEW.topic), 0));
    ELSIF octet_length(NEW.key) > 1024 THEN
        problem := format('the key has %s bytes; the limit is 1024', octet_length(NEW.key));
    ELSIF octet_length(NEW.payload) > outbox.max_payload_bytes() THEN
        problem := format('the payload has %s bytes; the limit is %s, which set_max_payload_bytes() changes',
            octet_length(NEW.payload), outbox.max_payload_bytes());
    ELSIF NOT (isfinite(NEW.deliver_at) AND isfinite(NEW.created_at)) THEN
        problem := 'deliver_at and created_at must be finite';
    ELSIF NEW.headers IS NULL OR NEW.headers = 'null' THEN
        RETURN NEW;
    ELSIF jsonb_typeof(NEW.headers) <> 'object' OR NEW.headers @? 'strict $.* ? (@.type() != "string")' THEN
        problem := 'headers must be a flat JSON object of strings';
    ELSIF octet_length(NEW.headers::text) > 16384 THEN
        problem := format('the headers have %s bytes as JSON; the limit is 16384', octet_length(NEW.headers::text));
    ELSIF NEW.headers ?| '{outbox-id,outbox-key,outbox-tombstone}' THEN
        problem := 'the headers outbox-id, outbox-key and outbox-tombstone are set by the relay';
    ELSE
        RETURN NEW;
    END IF;
    RAISE 'outbox: %', problem USING ERRCODE = 'check_violation';
END
$$;
CREATE TRIGGER check_message BEFORE INSERT ON outbox.message
FOR EACH ROW EXECUTE FUNCTION outbox.check_message();

-- Otherwise a crash could take back what a broker or another service has already been told.
CREATE FUNCTION outbox.commit_durably() RETURNS text LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END;

CREATE FUNCTION outbox.check_name(what text, value text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(value), 0) NOT BETWEEN 1 AND 255 THEN
        RAISE 'outbox: the % has % bytes; the limit is 1 to 255', what, coalesce(octet_length(value), 0)
            USING ERRCODE = 'check_violation';
    END IF;
END
$$;

-- Runs at COMMIT, when the transaction holds all its locks, so seq follows commit order.
CREATE FUNCTION outbox.number_message() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    strand bytea := outbox.strand_of(NEW.topic, NEW.key, NEW.id);
    size integer := outbox.size_of(NEW);
    -- An assignment is cheaper than PERFORM.
    durable text := outbox.commit_durably();
BEGIN
    IF NEW.deliver_at > clock_timestamp() THEN
        INSERT INTO outbox.scheduled (deliver_at, id, strand, topic) VALUES (NEW.deliver_at, NEW.id, strand, NEW.topic);
    ELSE
        INSERT INTO outbox.queue (seq, id, size, place, strand, topic)
        VALUES (outbox.draw_number(strand), NEW.id, size, NEW.ctid, strand, NEW.topic);
    END IF;
    RETURN NULL;
END
$$;
CREATE CONSTRAINT TRIGGER number_message AFTER INSERT ON outbox.message
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION outbox.number_message();

CREATE FUNCTION outbox.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A logical replication worker copies the state tables too.
    IF NOT EXISTS (SELECT FROM pg_stat_subscription WHERE pid = pg_backend_pid()) THEN
        RAISE 'outbox: %', TG_ARGV[0] USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER refuse_change BEFORE UPDATE OR TRUNCATE ON outbox.message
EXECUTE FUNCTION outbox.refuse('messages cannot be updated or truncated');
CREATE TRIGGER refuse_replica_role BEFORE INSERT OR DELETE ON outbox.message
EXECUTE FUNCTION outbox.refuse('with session_replication_role = replica a message would never be sent; set it to origin');
ALTER TABLE outbox.message ENABLE REPLICA TRIGGER refuse_replica_role;

-- Deleting a finished message deletes its state. An unsent one has to be discarded first.
CREATE FUNCTION outbox.forget_messages() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    ids uuid[] := ARRAY(SELECT id FROM deleted);
    finished bigint;
BEGIN
    WITH sent AS (
        DELETE FROM outbox.queue WHERE ctid = ANY (ARRAY(SELECT ctid FROM outbox.receipted WHERE id = ANY (ids))) RETURNING 1
    ), others AS (
        DELETE FROM outbox.done WHERE id = ANY (ids) RETURNING 1
    )
    SELECT (SELECT count(*) FROM sent) + (SELECT count(*) FROM others) INTO finished;
    IF finished < cardinality(ids) THEN
        RAISE 'outbox: an unsent message cannot be deleted' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER forget_messages AFTER DELETE ON outbox.message REFERENCING OLD TABLE AS deleted
EXECUTE FUNCTION outbox.forget_messages();

CREATE FUNCTION outbox.enqueue(
    topic text, key text, payload bytea,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF id IS NULL THEN
        id := outbox.new_id();
        INSERT INTO outbox.message (id, topic, key, payload, headers, deliver_at)
        VALUES (id, topic, key, payload, headers, deliver_at);
    ELSE
        INSERT INTO outbox.message (id, topic, key, payload, headers, deliver_at)
        VALUES (id, topic, key, payload, headers, deliver_at)
        ON CONFLICT ON CONSTRAINT message_pkey DO NOTHING;
    END IF;
    RETURN id;
END
$$;

-- An untyped payload resolves to this form. Read as bytea, it would lose its backslashes.
CREATE FUNCTION outbox.enqueue(
    topic text, key text, payload text,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.enqueue(topic, key, convert_to(payload, 'UTF8'), headers, deliver_at, id);

CREATE FUNCTION outbox.enqueue(
    topic text, key text, payload json,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.enqueue(topic, key, payload::text, headers, deliver_at, id);

CREATE FUNCTION outbox.enqueue(
    topic text, key text, payload jsonb,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.enqueue(topic, key, payload::text, headers, deliver_at, id);

-- Copies get their own rows and numbers, so no broker takes them for retries.
CREATE FUNCTION outbox.replay_messages(ids uuid[], to_topic text, same_ids boolean) RETURNS bigint LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH copies AS (
        INSERT INTO outbox.message (topic, key, payload, headers, replay_of, keeps_id)
        SELECT coalesce(to_topic, topic), key, payload, headers, id, same_ids
        FROM unnest(ids) WITH ORDINALITY wanted (id, place) JOIN outbox.message USING (id) ORDER BY place
        RETURNING 1
    )
    SELECT count(*) FROM copies
$$;

-- Half messages -------------------------------------------------------------------------------
-- Error codes: OX001 already decided, OX002 never prepared, OX003 an id with other content.

-- Every prepare and decision happens under this row's lock.
CREATE TABLE outbox.half_transaction (
    producer_group text,
    transaction_id text,
    state          text NOT NULL DEFAULT 'HALF',
    -- False for a rollback that came first.
    prepared       boolean NOT NULL,
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    decided_at     timestamptz,
    decided_by     text,
    message_ids    uuid[],
    PRIMARY KEY (producer_group, transaction_id)
);

-- A commit moves these rows to message. So one that is rolled back does not use up its id.
CREATE TABLE outbox.half_message (
    position       bigint GENERATED ALWAYS AS IDENTITY,
    producer_group text,
    transaction_id text,
    id             uuid,
    topic          text NOT NULL,
    key            text,
    payload        bytea,
    headers        jsonb,
    deliver_at     timestamptz,
    created_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (producer_group, transaction_id, id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX half_message_id ON outbox.half_message (id);
CREATE TRIGGER check_message BEFORE INSERT ON outbox.half_message
FOR EACH ROW EXECUTE FUNCTION outbox.check_message();

-- Steps that no relay has seen yet. A relay logs them, and keeps half_check in line with them.
CREATE TABLE outbox.half_step (
    position       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at             timestamptz NOT NULL DEFAULT clock_timestamp(),
    producer_group text NOT NULL,
    transaction_id text NOT NULL,
    step           text NOT NULL,
    detail         text NOT NULL DEFAULT ''
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);

CREATE FUNCTION outbox.half_step_to(state text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(lower(state), '_', ' ');

CREATE FUNCTION outbox.half_refuse(producer_group text, transaction_id text, state text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'outbox: transaction % of group % %', to_json(transaction_id), to_json(producer_group),
        coalesce('is already ' || state, 'was never prepared')
        USING ERRCODE = CASE WHEN state IS NULL THEN 'OX002' ELSE 'OX001' END;
END
$$;

CREATE FUNCTION outbox.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload bytea,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    stored text;
    durable text := outbox.commit_durably();
BEGIN
    PERFORM outbox.check_name('producer group', $1), outbox.check_name('transaction id', $2);
    INSERT INTO outbox.half_transaction (producer_group, transaction_id, prepared) VALUES ($1, $2, true)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO outbox.half_step (producer_group, transaction_id, step) VALUES ($1, $2, 'prepared');
    ELSE
        -- The new row version fails a commit whose snapshot would miss this message.
        UPDATE outbox.half_transaction t SET prepared = true
        WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.xmin <> pg_current_xact_id()::xid;
        SELECT t.state INTO stored FROM outbox.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2);
        IF stored IS DISTINCT FROM 'HALF' THEN
            PERFORM outbox.half_refuse($1, $2, stored);
        END IF;
    END IF;

    id := coalesce(id, outbox.new_id());
    INSERT INTO outbox.half_message (producer_group, transaction_id, id, topic, key, payload, headers, deliver_at)
    VALUES ($1, $2, id, topic, key, payload, headers, deliver_at) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN id;
    END IF;
    PERFORM FROM outbox.half_message m
    WHERE (m.producer_group, m.transaction_id, m.id) = ($1, $2, $8)
        AND (m.topic, m.key, m.payload, m.headers, m.deliver_at) IS NOT DISTINCT FROM ($3, $4, $5, $6, $7);
    IF NOT FOUND THEN
        RAISE 'outbox: the message % is already prepared with other content', id USING ERRCODE = 'OX003';
    END IF;
    RETURN id;
END
$$;

CREATE FUNCTION outbox.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload text,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.half_prepare(producer_group, transaction_id, topic, key, convert_to(payload, 'UTF8'), headers, deliver_at, id);

CREATE FUNCTION outbox.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload json,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.half_prepare(producer_group, transaction_id, topic, key, payload::text, headers, deliver_at, id);

CREATE FUNCTION outbox.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload jsonb,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN outbox.half_prepare(producer_group, transaction_id, topic, key, payload::text, headers, deliver_at, id);

-- The one way to COMMITTED or ROLLED_BACK, for producers, check-backs and operators.
CREATE FUNCTION outbox.half_decide(producer_group text, transaction_id text, decision text, decider text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stored text;
    ids uuid[];
    durable text := outbox.commit_durably();
BEGIN
    LOOP
        PERFORM FROM outbox.half_transaction t
        WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.state = 'HALF' FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        PERFORM outbox.check_name('producer group', $1), outbox.check_name('transaction id', $2);
        SELECT t.state INTO stored FROM outbox.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2);
        IF stored = decision THEN
            RETURN;
        ELSIF stored IS NULL AND decision = 'ROLLED_BACK' THEN
            -- It is remembered, since the prepare may still be on its way.
            INSERT INTO outbox.half_transaction (producer_group, transaction_id, prepared) VALUES ($1, $2, false)
            ON CONFLICT DO NOTHING;
        ELSIF stored IS DISTINCT FROM 'HALF' THEN
            PERFORM outbox.half_refuse($1, $2, stored);
        END IF;
    END LOOP;

    IF decision = 'COMMITTED' THEN
        WITH moved AS (
            DELETE FROM outbox.half_message m WHERE (m.producer_group, m.transaction_id) = ($1, $2) RETURNING m.*
        ), enqueued AS (
            INSERT INTO outbox.message (id, topic, key, payload, headers, deliver_at, producer_group, transaction_id)
            SELECT id, topic, key, payload, headers, deliver_at, $1, $2 FROM moved ORDER BY position
            ON CONFLICT DO NOTHING
        )
        SELECT array_agg(id ORDER BY position) INTO ids FROM moved;
    END IF;
    UPDATE outbox.half_transaction t SET state = decision, decided_at = clock_timestamp(), decided_by = decider, message_ids = ids
    WHERE (t.producer_group, t.transaction_id) = ($1, $2);
    INSERT INTO outbox.half_step (producer_group, transaction_id, step, detail)
    VALUES ($1, $2, outbox.half_step_to(decision), decider);
END
$$;

CREATE FUNCTION outbox.half_commit(producer_group text, transaction_id text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.half_decide($1, $2, 'COMMITTED', 'producer');
END
$$;

CREATE FUNCTION outbox.half_rollback(producer_group text, transaction_id text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.half_decide($1, $2, 'ROLLED_BACK', 'producer');
END
$$;

-- Check-back ----------------------------------------------------------------------------------
-- Each function is called as a statement of its own, so a stalled caller holds no lock.

-- A row for each undecided transaction. Producers never touch it, so a check cannot fail one
-- that runs at REPEATABLE READ. The stage is NEW, CHECKED or UNRESOLVED.
CREATE TABLE outbox.half_check (
    producer_group text,
    transaction_id text,
    stage          text NOT NULL DEFAULT 'NEW',
    since          timestamptz NOT NULL,
    last_error     text,
    PRIMARY KEY (producer_group, transaction_id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX half_check_due ON outbox.half_check (producer_group, stage, since);

CREATE TABLE outbox.half_answer (
    producer_group text,
    transaction_id text,
    at             timestamptz DEFAULT clock_timestamp(),
    answer         text NOT NULL,
    PRIMARY KEY (producer_group, transaction_id, at)
);

CREATE VIEW outbox.half_status AS
SELECT t.producer_group, t.transaction_id,
    CASE WHEN t.state = 'HALF' AND c.stage = 'UNRESOLVED' THEN c.stage ELSE t.state END AS status,
    t.created_at, t.decided_at, t.decided_by,
    (SELECT count(*)::integer FROM outbox.half_answer a
        WHERE (a.producer_group, a.transaction_id) = (t.producer_group, t.transaction_id)) AS checks,
    CASE WHEN t.state = 'HALF' THEN c.last_error END AS last_error
FROM outbox.half_transaction t
LEFT JOIN outbox.half_check c USING (producer_group, transaction_id);

-- A claim restarts the interval, so a check whose caller dies is simply due again.
CREATE FUNCTION outbox.half_claim_checks(of_group text, first_after interval, every interval, per_stage integer)
RETURNS TABLE (transaction_id text, prepared_at timestamptz, checks integer) LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH claimed AS (
        UPDATE outbox.half_check SET stage = 'CHECKED', since = now()
        WHERE producer_group = of_group AND transaction_id = ANY (ARRAY(
            SELECT due.transaction_id FROM (VALUES ('NEW', first_after), ('CHECKED', every)) s (stage, wait), LATERAL (
                SELECT c.transaction_id FROM outbox.half_check c
                WHERE c.producer_group = of_group AND c.stage = s.stage AND c.since <= now() - s.wait
                ORDER BY c.since LIMIT per_stage FOR UPDATE SKIP LOCKED
            ) due))
        RETURNING transaction_id
    )
    SELECT t.transaction_id, t.created_at, t.checks FROM outbox.half_status t
    WHERE t.producer_group = of_group AND t.transaction_id = ANY (ARRAY(TABLE claimed)) AND t.decided_at IS NULL
$$;

-- The lock timeout is for a business transaction that has decided and is still open.
CREATE FUNCTION outbox.half_record_answer(
    producer_group text, transaction_id text, answer text, max_checks integer, then_roll_back boolean
) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
BEGIN
    UPDATE outbox.half_check c SET last_error = NULL
    WHERE (c.producer_group, c.transaction_id) = ($1, $2) AND (c.stage = 'CHECKED' OR answer <> 'UNKNOWN');
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A slow check can end after a later one has decided. Only this later snapshot shows that.
    PERFORM FROM outbox.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.state <> 'HALF';
    IF FOUND AND answer = 'UNKNOWN' THEN
        RETURN;
    END IF;
    INSERT INTO outbox.half_answer (producer_group, transaction_id, answer) VALUES ($1, $2, $3);
    INSERT INTO outbox.half_step (producer_group, transaction_id, step, detail) VALUES ($1, $2, 'checked', answer);
    IF answer <> 'UNKNOWN' THEN
        PERFORM outbox.half_decide($1, $2, CASE answer WHEN 'COMMIT' THEN 'COMMITTED' ELSE 'ROLLED_BACK' END, 'check-back');
        RETURN;
    END IF;
    PERFORM FROM outbox.half_status t
    WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.status = 'HALF' AND t.checks >= max_checks;
    IF FOUND AND then_roll_back THEN
        PERFORM outbox.half_decide($1, $2, 'ROLLED_BACK', 'check limit');
    ELSIF FOUND THEN
        UPDATE outbox.half_check c SET stage = 'UNRESOLVED', since = now() WHERE (c.producer_group, c.transaction_id) = ($1, $2);
        INSERT INTO outbox.half_step (producer_group, transaction_id, step) VALUES ($1, $2, 'unresolved');
    END IF;
END
$$;

-- A check that got no answer is not counted, and is due sooner than the next one would be.
CREATE FUNCTION outbox.half_record_silence(producer_group text, transaction_id text, cause text, sooner interval)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    UPDATE outbox.half_check c SET last_error = cause, since = now() - sooner
    WHERE (c.producer_group, c.transaction_id) = ($1, $2) AND c.stage = 'CHECKED';
    INSERT INTO outbox.half_step (producer_group, transaction_id, step, detail) VALUES ($1, $2, 'checked', 'no answer')
$$;

-- It lives beside the business data, which may be another database than the half messages'.
CREATE TABLE outbox.transaction_log (
    producer_group text,
    transaction_id text,
    status         text NOT NULL CONSTRAINT status_is_processing_success_or_failed
        CHECK (status IN ('PROCESSING', 'SUCCESS', 'FAILED')),
    created_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- A fence is never cleaned up, since no one can know that its transaction will not come.
    fence          boolean NOT NULL DEFAULT false,
    PRIMARY KEY (producer_group, transaction_id)
);

-- Only PROCESSING can change, so a business transaction that comes late or twice fails here.
CREATE FUNCTION outbox.log_transaction(producer_group text, transaction_id text, status text DEFAULT 'SUCCESS')
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.check_name('producer group', $1), outbox.check_name('transaction id', $2), outbox.commit_durably();
    INSERT INTO outbox.transaction_log AS l (producer_group, transaction_id, status) VALUES ($1, $2, $3)
    ON CONFLICT ON CONSTRAINT transaction_log_pkey DO UPDATE SET status = $3
    WHERE l.status = 'PROCESSING' OR l.status = 'FAILED' AND $3 = 'FAILED';
    IF NOT FOUND THEN
        PERFORM outbox.half_refuse($1, $2, 'logged as ' || l.status)
        FROM outbox.transaction_log l WHERE (l.producer_group, l.transaction_id) = ($1, $2);
    END IF;
END
$$;

-- A missing row proves nothing, so this writes FAILED in its place. A transaction that is
-- open makes the insert wait, and counts as PROCESSING.
CREATE FUNCTION outbox.fence_transaction(producer_group text, transaction_id text) RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM outbox.commit_durably();
    INSERT INTO outbox.transaction_log (producer_group, transaction_id, status, fence) VALUES ($1, $2, 'FAILED', true)
    ON CONFLICT DO NOTHING;
    RETURN (SELECT l.status FROM outbox.transaction_log l WHERE (l.producer_group, l.transaction_id) = ($1, $2));
EXCEPTION WHEN lock_not_available THEN
    RETURN 'PROCESSING';
END
$$;

-- The inbox -----------------------------------------------------------------------------------

CREATE TABLE outbox.inbox (
    consumer     text,
    message_id   text,
    processed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, message_id)
);

-- A copy that is handled at the same time waits here, and is true only if the first rolls back.
CREATE FUNCTION outbox.mark_processed(consumer text, message_id text) RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outbox.check_name('consumer', $1), outbox.check_name('message id', $2), outbox.commit_durably();
    INSERT INTO outbox.inbox (consumer, message_id) VALUES ($1, $2) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;

-- Reading -------------------------------------------------------------------------------------

CREATE VIEW outbox.message_status AS
SELECT m.id, m.topic, m.key, m.payload, m.headers, m.deliver_at, m.created_at,
    CASE
        WHEN r.id IS NOT NULL THEN 'SENT'
        WHEN d.id IS NOT NULL THEN d.outcome
        WHEN s.id IS NOT NULL THEN 'SCHEDULED'
        WHEN p.id IS NULL THEN 'PENDING'
        WHEN p.id <> h.first_id THEN 'BLOCKED'
        WHEN h.retry_at IS NULL THEN 'DEAD'
        ELSE 'RETRYING'
    END AS status,
    CASE WHEN p.id = h.first_id THEN h.attempts WHEN r.id IS NOT NULL THEN 1 ELSE coalesce(d.attempts, 0) END AS attempts,
    CASE WHEN p.id = h.first_id THEN h.last_error ELSE d.last_error END AS last_error,
    nullif(h.first_id, p.id) AS blocked_by,
    CASE WHEN d.outcome = 'SENT' THEN d.done_at ELSE r.done_at END AS sent_at,
    m.producer_group, m.transaction_id
FROM outbox.message m
LEFT JOIN outbox.receipted r ON r.id = m.id
LEFT JOIN outbox.done d ON d.id = m.id
LEFT JOIN outbox.scheduled s ON s.id = m.id
LEFT JOIN outbox.parked p ON p.id = m.id
LEFT JOIN (
    SELECT hold.*,
        (SELECT id FROM outbox.parked WHERE strand = hold.strand ORDER BY position LIMIT 1) AS first_id
    FROM outbox.hold
) h ON h.strand = p.strand
UNION ALL
SELECT m.id, m.topic, m.key, m.payload, m.headers, m.deliver_at, m.created_at,
    t.status, 0, t.last_error, NULL, NULL, m.producer_group, m.transaction_id
FROM outbox.half_message m
JOIN outbox.half_status t USING (producer_group, transaction_id);

CREATE FUNCTION outbox.half_timeline(producer_group text, transaction_id text)
RETURNS TABLE (at timestamptz, step text, detail text) LANGUAGE sql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT steps.*
    FROM outbox.half_transaction t, LATERAL (
        SELECT t.created_at, 'prepared', NULL WHERE t.prepared
        UNION ALL
        SELECT a.at, 'checked', a.answer FROM outbox.half_answer a WHERE (a.producer_group, a.transaction_id) = ($1, $2)
        UNION ALL
        SELECT t.decided_at, outbox.half_step_to(t.state), t.decided_by WHERE t.state <> 'HALF'
        UNION ALL
        SELECT d.done_at, lower(d.outcome), d.id::text FROM unnest(t.message_ids) wanted,
            LATERAL (SELECT * FROM outbox.finished WHERE id = wanted OFFSET 0) d
    ) steps
    WHERE (t.producer_group, t.transaction_id) = ($1, $2)
    ORDER BY 1, 3
$$;

-- Messages that no relay will find: written while number_message was disabled, or stranded.
-- Where each message has its one state, the hashes of the ids cancel out, which spares the joins.
CREATE VIEW outbox.stateless_message AS
SELECT id FROM outbox.message m
WHERE 0 <> (SELECT bit_xor(uuid_hash_extended(id, 0)) FROM (
        SELECT id FROM outbox.message UNION ALL SELECT id FROM outbox.queue UNION ALL SELECT id FROM outbox.done
        UNION ALL SELECT id FROM outbox.parked UNION ALL SELECT id FROM outbox.scheduled) ids)
    AND NOT EXISTS (SELECT FROM outbox.queue WHERE id = m.id) AND NOT EXISTS (SELECT FROM outbox.done WHERE id = m.id)
    AND NOT EXISTS (SELECT FROM outbox.parked WHERE id = m.id) AND NOT EXISTS (SELECT FROM outbox.scheduled WHERE id = m.id)
UNION ALL
SELECT id FROM outbox.stranded;

-- They go through scheduled, whose key stops a second caller, and which keeps any delay.
CREATE FUNCTION outbox.queue_stateless_messages() RETURNS bigint LANGUAGE sql AS $$
    WITH queued AS (
        INSERT INTO outbox.scheduled (deliver_at, id, strand, topic)
        SELECT greatest(deliver_at, now()), id, outbox.strand_of(topic, key, id), topic
        FROM outbox.stateless_message JOIN outbox.message m USING (id) ORDER BY created_at, id
        RETURNING id
    ), unstranded AS (
        DELETE FROM outbox.queue WHERE id = ANY (ARRAY(TABLE queued))
    )
    SELECT count(*) FROM queued
$$;

-- Attached tables -----------------------------------------------------------------------------

-- A JSON string as Kafka Connect writes it. Unlike to_json, it escapes in upper case, and also
-- each character past U+FFFF. In a key, those bytes decide the partition.
CREATE FUNCTION outbox.connect_json(value text) RETURNS text LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    unlike CONSTANT text := E'\\x0b\\x0e-\\x1f\\U00010000-\\U0010ffff';
BEGIN
    IF value COLLATE "C" !~ ('[' || unlike || ']') THEN
        RETURN to_json(value);
    END IF;
    RETURN (
        SELECT '"' || string_agg(coalesce(left(right(to_json(part[2])::text, -1), -1), (
            SELECT string_agg(E'\\u' || lpad(upper(to_hex(unit)), 4, '0'), '')
            FROM unnest(CASE WHEN code < 32 THEN ARRAY[code] ELSE ARRAY[55232 + (code >> 10), 56320 + (code & 1023)] END) unit
        )), '' ORDER BY position) || '"'
        FROM regexp_matches(value COLLATE "C", '([' || unlike || '])|([^' || unlike || ']+)', 'g') WITH ORDINALITY parts (part, position),
            ascii(part[1]) code);
END
$$;

-- Privileges ----------------------------------------------------------------------------------

CREATE FUNCTION outbox.relay_privileges() RETURNS TABLE (relation text, privilege text) LANGUAGE sql STABLE AS $$
    SELECT relation, privilege FROM (VALUES
        ('{SELECT}', '{schema_version,message_status,half_status,stateless_message,lane_progress,pending,receipted,finished,numbering}'),
        ('{USAGE}', ARRAY(SELECT 'seq_' || generate_series(0, 15))::text),
        ('{SELECT,UPDATE}', '{lane,progress,horizon,routing}'),
        ('{SELECT,DELETE}', '{message,scheduled,half_transaction,half_message,half_step,half_answer,transaction_log,inbox}'),
        ('{SELECT,INSERT,DELETE}', '{queue,receipt,parked,half_check,pause}'),
        ('{SELECT,INSERT,UPDATE,DELETE}', '{hold,done,relay,chore}')
    ) g (privileges, relations), unnest(relations::text[]) relation, unnest(privileges::text[]) privilege
$$;

-- Gives each role the least that it needs. Either may be left out.
CREATE FUNCTION outbox.grant_access(application name DEFAULT NULL, relay name DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    either name;
BEGIN
    -- A relay produces half messages for its HTTP clients, and an application may check back itself.
    FOREACH either IN ARRAY array_remove(ARRAY[application, relay], NULL) LOOP
        EXECUTE format('
            GRANT USAGE ON SCHEMA outbox TO %1$I;
            GRANT SELECT ON outbox.message_status, outbox.half_status TO %1$I;
            GRANT EXECUTE ON FUNCTION outbox.half_prepare(text, text, text, text, bytea, jsonb, timestamptz, uuid),
                outbox.half_commit, outbox.half_rollback, outbox.half_timeline,
                outbox.half_claim_checks, outbox.half_record_answer, outbox.half_record_silence,
                outbox.fence_transaction TO %1$I',
            either);
    END LOOP;
    IF application IS NOT NULL THEN
        EXECUTE format('
            GRANT SELECT, INSERT ON outbox.message TO %1$I;
            GRANT EXECUTE ON FUNCTION outbox.enqueue(text, text, bytea, jsonb, timestamptz, uuid),
                outbox.log_transaction, outbox.mark_processed TO %1$I',
            application);
    END IF;
    IF relay IS NOT NULL THEN
        EXECUTE (SELECT string_agg(format('GRANT %s ON outbox.%I TO %I', p.privilege, p.relation, relay), '; ')
            FROM outbox.relay_privileges() p);
        EXECUTE format('GRANT EXECUTE ON FUNCTION outbox.half_decide, outbox.replay_messages TO %I', relay);
    END IF;
END
$$;

-- These run with the owner's rights.
REVOKE EXECUTE ON FUNCTION
    outbox.enqueue(text, text, bytea, jsonb, timestamptz, uuid),
    outbox.number_message, outbox.forget_messages, outbox.replay_messages,
    outbox.half_prepare(text, text, text, text, bytea, jsonb, timestamptz, uuid),
    outbox.half_decide, outbox.half_commit, outbox.half_rollback, outbox.half_timeline,
    outbox.half_claim_checks, outbox.half_record_answer, outbox.half_record_silence,
    outbox.log_transaction, outbox.fence_transaction, outbox.mark_processed
FROM PUBLIC;

INSERT INTO outbox.schema_version (version) VALUES (1);

COMMIT;
