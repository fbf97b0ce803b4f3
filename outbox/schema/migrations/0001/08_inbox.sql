-- The inbox -----------------------------------------------------------------------------------

CREATE TABLE @schema@.inbox (
    consumer     text,
    message_id   text,
    processed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, message_id)
);

-- A copy that is handled at the same time waits here, and is true only if the first rolls back.
CREATE FUNCTION @schema@.mark_processed(consumer text, message_id text) RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @schema@.check_name('consumer', $1), @schema@.check_name('message id', $2), @schema@.commit_durably();
    INSERT INTO @schema@.inbox (consumer, message_id) VALUES ($1, $2) ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
$$;
