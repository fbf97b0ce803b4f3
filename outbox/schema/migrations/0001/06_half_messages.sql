-- Half messages -------------------------------------------------------------------------------
-- Error codes: OX001 already decided, OX002 never prepared, OX003 an id with other content.

-- Every prepare and decision happens under this row's lock.
CREATE TABLE @schema@.half_transaction (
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
CREATE TABLE @schema@.half_message (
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
CREATE INDEX half_message_id ON @schema@.half_message (id);
CREATE TRIGGER check_message BEFORE INSERT ON @schema@.half_message
FOR EACH ROW EXECUTE FUNCTION @schema@.check_message();

-- Steps that no relay has seen yet. A relay logs them, and keeps half_check in line with them.
CREATE TABLE @schema@.half_step (
    position       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at             timestamptz NOT NULL DEFAULT clock_timestamp(),
    producer_group text NOT NULL,
    transaction_id text NOT NULL,
    step           text NOT NULL,
    detail         text NOT NULL DEFAULT ''
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);

CREATE FUNCTION @schema@.half_step_to(state text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN replace(lower(state), '_', ' ');

CREATE FUNCTION @schema@.half_refuse(producer_group text, transaction_id text, state text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'outbox: transaction % of group % %', to_json(transaction_id), to_json(producer_group),
        coalesce('is already ' || state, 'was never prepared')
        USING ERRCODE = CASE WHEN state IS NULL THEN 'OX002' ELSE 'OX001' END;
END
$$;

CREATE FUNCTION @schema@.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload bytea,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    stored text;
    durable text := @schema@.commit_durably();
BEGIN
    PERFORM @schema@.check_name('producer group', $1), @schema@.check_name('transaction id', $2);
    INSERT INTO @schema@.half_transaction (producer_group, transaction_id, prepared) VALUES ($1, $2, true)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO @schema@.half_step (producer_group, transaction_id, step) VALUES ($1, $2, 'prepared');
    ELSE
        -- The new row version fails a commit whose snapshot would miss this message.
        UPDATE @schema@.half_transaction t SET prepared = true
        WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.xmin <> pg_current_xact_id()::xid;
        SELECT t.state INTO stored FROM @schema@.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2);
        IF stored IS DISTINCT FROM 'HALF' THEN
            PERFORM @schema@.half_refuse($1, $2, stored);
        END IF;
    END IF;

    id := coalesce(id, @schema@.new_id());
    INSERT INTO @schema@.half_message (producer_group, transaction_id, id, topic, key, payload, headers, deliver_at)
    VALUES ($1, $2, id, topic, key, payload, headers, deliver_at) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        RETURN id;
    END IF;
    PERFORM FROM @schema@.half_message m
    WHERE (m.producer_group, m.transaction_id, m.id) = ($1, $2, $8)
        AND (m.topic, m.key, m.payload, m.headers, m.deliver_at) IS NOT DISTINCT FROM ($3, $4, $5, $6, $7);
    IF NOT FOUND THEN
        RAISE 'outbox: the message % is already prepared with other content', id USING ERRCODE = 'OX003';
    END IF;
    RETURN id;
END
$$;

CREATE FUNCTION @schema@.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload text,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.half_prepare(producer_group, transaction_id, topic, key, convert_to(payload, 'UTF8'), headers, deliver_at, id);

CREATE FUNCTION @schema@.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload json,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.half_prepare(producer_group, transaction_id, topic, key, payload::text, headers, deliver_at, id);

CREATE FUNCTION @schema@.half_prepare(
    producer_group text, transaction_id text, topic text, key text, payload jsonb,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, id uuid DEFAULT NULL
) RETURNS uuid LANGUAGE sql
RETURN @schema@.half_prepare(producer_group, transaction_id, topic, key, payload::text, headers, deliver_at, id);

-- The one way to COMMITTED or ROLLED_BACK, for producers, check-backs and operators.
CREATE FUNCTION @schema@.half_decide(producer_group text, transaction_id text, decision text, decider text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stored text;
    ids uuid[];
    durable text := @schema@.commit_durably();
BEGIN
    LOOP
        PERFORM FROM @schema@.half_transaction t
        WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.state = 'HALF' FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
        PERFORM @schema@.check_name('producer group', $1), @schema@.check_name('transaction id', $2);
        SELECT t.state INTO stored FROM @schema@.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2);
        IF stored = decision THEN
            RETURN;
        ELSIF stored IS NULL AND decision = 'ROLLED_BACK' THEN
            -- It is remembered, since the prepare may still be on its way.
            INSERT INTO @schema@.half_transaction (producer_group, transaction_id, prepared) VALUES ($1, $2, false)
            ON CONFLICT DO NOTHING;
        ELSIF stored IS DISTINCT FROM 'HALF' THEN
            PERFORM @schema@.half_refuse($1, $2, stored);
        END IF;
    END LOOP;

    IF decision = 'COMMITTED' THEN
        WITH moved AS (
            DELETE FROM @schema@.half_message m WHERE (m.producer_group, m.transaction_id) = ($1, $2) RETURNING m.*
        ), enqueued AS (
            INSERT INTO @schema@.message (id, topic, key, payload, headers, deliver_at, producer_group, transaction_id)
            SELECT id, topic, key, payload, headers, deliver_at, $1, $2 FROM moved ORDER BY position
            ON CONFLICT DO NOTHING
        )
        SELECT array_agg(id ORDER BY position) INTO ids FROM moved;
    END IF;
    UPDATE @schema@.half_transaction t SET state = decision, decided_at = clock_timestamp(), decided_by = decider, message_ids = ids
    WHERE (t.producer_group, t.transaction_id) = ($1, $2);
    INSERT INTO @schema@.half_step (producer_group, transaction_id, step, detail)
    VALUES ($1, $2, @schema@.half_step_to(decision), decider);
END
$$;

CREATE FUNCTION @schema@.half_commit(producer_group text, transaction_id text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @schema@.half_decide($1, $2, 'COMMITTED', 'producer');
END
$$;

CREATE FUNCTION @schema@.half_rollback(producer_group text, transaction_id text) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @schema@.half_decide($1, $2, 'ROLLED_BACK', 'producer');
END
$$;
