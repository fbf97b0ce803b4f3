-- Reading -------------------------------------------------------------------------------------

CREATE VIEW @schema@.message_status AS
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
FROM @schema@.message m
LEFT JOIN @schema@.receipted r ON r.id = m.id
LEFT JOIN @schema@.done d ON d.id = m.id
LEFT JOIN @schema@.scheduled s ON s.id = m.id
LEFT JOIN @schema@.parked p ON p.id = m.id
LEFT JOIN (
    SELECT hold.*,
        (SELECT id FROM @schema@.parked WHERE strand = hold.strand ORDER BY position LIMIT 1) AS first_id
    FROM @schema@.hold
) h ON h.strand = p.strand
UNION ALL
SELECT m.id, m.topic, m.key, m.payload, m.headers, m.deliver_at, m.created_at,
    t.status, 0, t.last_error, NULL, NULL, m.producer_group, m.transaction_id
FROM @schema@.half_message m
JOIN @schema@.half_status t USING (producer_group, transaction_id);

CREATE FUNCTION @schema@.half_timeline(producer_group text, transaction_id text)
RETURNS TABLE (at timestamptz, step text, detail text) LANGUAGE sql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT steps.*
    FROM @schema@.half_transaction t, LATERAL (
        SELECT t.created_at, 'prepared', NULL WHERE t.prepared
        UNION ALL
        SELECT a.at, 'checked', a.answer FROM @schema@.half_answer a WHERE (a.producer_group, a.transaction_id) = ($1, $2)
        UNION ALL
        SELECT t.decided_at, @schema@.half_step_to(t.state), t.decided_by WHERE t.state <> 'HALF'
        UNION ALL
        SELECT d.done_at, lower(d.outcome), d.id::text FROM unnest(t.message_ids) wanted,
            LATERAL (SELECT * FROM @schema@.finished WHERE id = wanted OFFSET 0) d
    ) steps
    WHERE (t.producer_group, t.transaction_id) = ($1, $2)
    ORDER BY 1, 3
$$;

-- Messages that no relay will find: written while number_message was disabled, or stranded.
-- Where each message has its one state, the hashes of the ids cancel out, which spares the joins.
CREATE VIEW @schema@.stateless_message AS
SELECT id FROM @schema@.message m
WHERE 0 <> (SELECT bit_xor(uuid_hash_extended(id, 0)) FROM (
        SELECT id FROM @schema@.message UNION ALL SELECT id FROM @schema@.queue UNION ALL SELECT id FROM @schema@.done
        UNION ALL SELECT id FROM @schema@.parked UNION ALL SELECT id FROM @schema@.scheduled) ids)
    AND NOT EXISTS (SELECT FROM @schema@.queue WHERE id = m.id) AND NOT EXISTS (SELECT FROM @schema@.done WHERE id = m.id)
    AND NOT EXISTS (SELECT FROM @schema@.parked WHERE id = m.id) AND NOT EXISTS (SELECT FROM @schema@.scheduled WHERE id = m.id)
UNION ALL
SELECT id FROM @schema@.stranded;

-- They go through scheduled, whose key stops a second caller, and which keeps any delay.
CREATE FUNCTION @schema@.queue_stateless_messages() RETURNS bigint LANGUAGE sql AS $$
    WITH queued AS (
        INSERT INTO @schema@.scheduled (deliver_at, id, strand, topic)
        SELECT greatest(deliver_at, now()), id, @schema@.strand_of(topic, key, id), topic
        FROM @schema@.stateless_message JOIN @schema@.message m USING (id) ORDER BY created_at, id
        RETURNING id
    ), unstranded AS (
        DELETE FROM @schema@.queue WHERE id = ANY (ARRAY(TABLE queued))
    )
    SELECT count(*) FROM queued
$$;
