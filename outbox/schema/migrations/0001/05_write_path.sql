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
-- Each transaction prepares anew every expression that it reaches, so these are kept small.
CREATE FUNCTION @schema@.check_message() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    IF coalesce(octet_length(NEW.topic), 0) NOT BETWEEN 1 AND 255 THEN
        problem := format('the topic has %s bytes; the limit is 1 to 255', coalesce(octet_length(NEW.topic), 0));
    ELSIF octet_length(NEW.key) > 1024 THEN
        problem := format('the key has %s bytes; the limit is 1024', octet_length(NEW.key));
    ELSIF octet_length(NEW.payload) > @schema@.max_payload_bytes() THEN
        problem := format('the payload has %s bytes; the limit is %s, which set_max_payload_bytes() changes',
            octet_length(NEW.payload), @schema@.max_payload_bytes());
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
CREATE TRIGGER check_message BEFORE INSERT ON @schema@.message
FOR EACH ROW EXECUTE FUNCTION @schema@.check_message();

-- Otherwise a crash could take back what a broker or another service has already been told.
CREATE FUNCTION @schema@.commit_durably() RETURNS text LANGUAGE sql
RETURN CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END;

CREATE FUNCTION @schema@.check_name(what text, value text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(value), 0) NOT BETWEEN 1 AND 255 THEN
        RAISE 'outbox: the % has % bytes; the limit is 1 to 255', what, coalesce(octet_length(value), 0)
            USING ERRCODE = 'check_violation';
    END IF;
END
$$;

-- Runs at COMMIT, when the transaction holds all its locks, so seq follows commit order.
CREATE FUNCTION @schema@.number_message() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    strand bytea := @schema@.strand_of(NEW.topic, NEW.key, NEW.id);
    size integer := @schema@.size_of(NEW);
    -- An assignment is cheaper than PERFORM.
    durable text := @schema@.commit_durably();
BEGIN
    IF NEW.deliver_at > clock_timestamp() THEN
        INSERT INTO @schema@.scheduled (deliver_at, id, strand, topic) VALUES (NEW.deliver_at, NEW.id, strand, NEW.topic);
    ELSE
        INSERT INTO @schema@.queue (seq, id, size, place, strand, topic)
        VALUES (@schema@.draw_number(strand), NEW.id, size, NEW.ctid, strand, NEW.topic);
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
    ids uuid[] := ARRAY(SELECT id FROM deleted);
    finished bigint;
BEGIN
    WITH sent AS (
        DELETE FROM @schema@.queue WHERE ctid = ANY (ARRAY(SELECT ctid FROM @schema@.receipted WHERE id = ANY (ids))) RETURNING 1
    ), others AS (
        DELETE FROM @schema@.done WHERE id = ANY (ids) RETURNING 1
    )
    SELECT (SELECT count(*) FROM sent) + (SELECT count(*) FROM others) INTO finished;
    IF finished < cardinality(ids) THEN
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

-- Copies get their own rows and numbers, so no broker takes them for retries.
CREATE FUNCTION @schema@.replay_messages(ids uuid[], to_topic text, same_ids boolean) RETURNS bigint LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH copies AS (
        INSERT INTO @schema@.message (topic, key, payload, headers, replay_of, keeps_id)
        SELECT coalesce(to_topic, topic), key, payload, headers, id, same_ids
        FROM unnest(ids) WITH ORDINALITY wanted (id, place) JOIN @schema@.message USING (id) ORDER BY place
        RETURNING 1
    )
    SELECT count(*) FROM copies
$$;
