-- Check-back ----------------------------------------------------------------------------------
-- Each function is called as a statement of its own, so a stalled caller holds no lock.

-- A row for each undecided transaction. Producers never touch it, so a check cannot fail one
-- that runs at REPEATABLE READ. The stage is NEW, CHECKED or UNRESOLVED.
CREATE TABLE @schema@.half_check (
    producer_group text,
    transaction_id text,
    stage          text NOT NULL DEFAULT 'NEW',
    since          timestamptz NOT NULL,
    last_error     text,
    PRIMARY KEY (producer_group, transaction_id)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = off);
CREATE INDEX half_check_due ON @schema@.half_check (producer_group, stage, since);

CREATE TABLE @schema@.half_answer (
    producer_group text,
    transaction_id text,
    at             timestamptz DEFAULT clock_timestamp(),
    answer         text NOT NULL,
    PRIMARY KEY (producer_group, transaction_id, at)
);

CREATE VIEW @schema@.half_status AS
SELECT t.producer_group, t.transaction_id,
    CASE WHEN t.state = 'HALF' AND c.stage = 'UNRESOLVED' THEN c.stage ELSE t.state END AS status,
    t.created_at, t.decided_at, t.decided_by,
    (SELECT count(*)::integer FROM @schema@.half_answer a
        WHERE (a.producer_group, a.transaction_id) = (t.producer_group, t.transaction_id)) AS checks,
    CASE WHEN t.state = 'HALF' THEN c.last_error END AS last_error
FROM @schema@.half_transaction t
LEFT JOIN @schema@.half_check c USING (producer_group, transaction_id);

-- A claim restarts the interval, so a check whose caller dies is simply due again.
CREATE FUNCTION @schema@.half_claim_checks(of_group text, first_after interval, every interval, per_stage integer)
RETURNS TABLE (transaction_id text, prepared_at timestamptz, checks integer) LANGUAGE sql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH claimed AS (
        UPDATE @schema@.half_check SET stage = 'CHECKED', since = now()
        WHERE producer_group = of_group AND transaction_id = ANY (ARRAY(
            SELECT due.transaction_id FROM (VALUES ('NEW', first_after), ('CHECKED', every)) s (stage, wait), LATERAL (
                SELECT c.transaction_id FROM @schema@.half_check c
                WHERE c.producer_group = of_group AND c.stage = s.stage AND c.since <= now() - s.wait
                ORDER BY c.since LIMIT per_stage FOR UPDATE SKIP LOCKED
            ) due))
        RETURNING transaction_id
    )
    SELECT t.transaction_id, t.created_at, t.checks FROM @schema@.half_status t
    WHERE t.producer_group = of_group AND t.transaction_id = ANY (ARRAY(TABLE claimed)) AND t.decided_at IS NULL
$$;

-- The lock timeout is for a business transaction that has decided and is still open.
CREATE FUNCTION @schema@.half_record_answer(
    producer_group text, transaction_id text, answer text, max_checks integer, then_roll_back boolean
) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
BEGIN
    UPDATE @schema@.half_check c SET last_error = NULL
    WHERE (c.producer_group, c.transaction_id) = ($1, $2) AND (c.stage = 'CHECKED' OR answer <> 'UNKNOWN');
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A slow check can end after a later one has decided. Only this later snapshot shows that.
    PERFORM FROM @schema@.half_transaction t WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.state <> 'HALF';
    IF FOUND AND answer = 'UNKNOWN' THEN
        RETURN;
    END IF;
    INSERT INTO @schema@.half_answer (producer_group, transaction_id, answer) VALUES ($1, $2, $3);
    INSERT INTO @schema@.half_step (producer_group, transaction_id, step, detail) VALUES ($1, $2, 'checked', answer);
    IF answer <> 'UNKNOWN' THEN
        PERFORM @schema@.half_decide($1, $2, CASE answer WHEN 'COMMIT' THEN 'COMMITTED' ELSE 'ROLLED_BACK' END, 'check-back');
        RETURN;
    END IF;
    PERFORM FROM @schema@.half_status t
    WHERE (t.producer_group, t.transaction_id) = ($1, $2) AND t.status = 'HALF' AND t.checks >= max_checks;
    IF FOUND AND then_roll_back THEN
        PERFORM @schema@.half_decide($1, $2, 'ROLLED_BACK', 'check limit');
    ELSIF FOUND THEN
        UPDATE @schema@.half_check c SET stage = 'UNRESOLVED', since = now() WHERE (c.producer_group, c.transaction_id) = ($1, $2);
        INSERT INTO @schema@.half_step (producer_group, transaction_id, step) VALUES ($1, $2, 'unresolved');
    END IF;
END
$$;

-- A check that got no answer is not counted, and is due sooner than the next one would be.
CREATE FUNCTION @schema@.half_record_silence(producer_group text, transaction_id text, cause text, sooner interval)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    UPDATE @schema@.half_check c SET last_error = cause, since = now() - sooner
    WHERE (c.producer_group, c.transaction_id) = ($1, $2) AND c.stage = 'CHECKED';
    INSERT INTO @schema@.half_step (producer_group, transaction_id, step, detail) VALUES ($1, $2, 'checked', 'no answer')
$$;

-- It lives beside the business data, which may be another database than the half messages'.
CREATE TABLE @schema@.transaction_log (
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
CREATE FUNCTION @schema@.log_transaction(producer_group text, transaction_id text, status text DEFAULT 'SUCCESS')
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @schema@.check_name('producer group', $1), @schema@.check_name('transaction id', $2), @schema@.commit_durably();
    INSERT INTO @schema@.transaction_log AS l (producer_group, transaction_id, status) VALUES ($1, $2, $3)
    ON CONFLICT ON CONSTRAINT transaction_log_pkey DO UPDATE SET status = $3
    WHERE l.status = 'PROCESSING' OR l.status = 'FAILED' AND $3 = 'FAILED';
    IF NOT FOUND THEN
        PERFORM @schema@.half_refuse($1, $2, 'logged as ' || l.status)
        FROM @schema@.transaction_log l WHERE (l.producer_group, l.transaction_id) = ($1, $2);
    END IF;
END
$$;

-- A missing row proves nothing, so this writes FAILED in its place. A transaction that is
-- open makes the insert wait, and counts as PROCESSING.
CREATE FUNCTION @schema@.fence_transaction(producer_group text, transaction_id text) RETURNS text LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM @schema@.commit_durably();
    INSERT INTO @schema@.transaction_log (producer_group, transaction_id, status, fence) VALUES ($1, $2, 'FAILED', true)
    ON CONFLICT DO NOTHING;
    RETURN (SELECT l.status FROM @schema@.transaction_log l WHERE (l.producer_group, l.transaction_id) = ($1, $2));
EXCEPTION WHEN lock_not_available THEN
    RETURN 'PROCESSING';
END
$$;
