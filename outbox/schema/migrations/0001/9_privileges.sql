-- Privileges ----------------------------------------------------------------------------------

-- Gives each role the least that it needs. Either may be left out.
CREATE FUNCTION @schema@.grant_access(application name DEFAULT NULL, relay name DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    either name;
BEGIN
    -- A relay produces half messages for its HTTP clients, and an application may check back itself.
    FOREACH either IN ARRAY array_remove(ARRAY[application, relay], NULL) LOOP
        EXECUTE format('
            GRANT USAGE ON SCHEMA @schema@ TO %1$I;
            GRANT SELECT ON @schema@.message_status, @schema@.half_status TO %1$I;
            GRANT EXECUTE ON FUNCTION @schema@.half_prepare(text, text, text, text, bytea, jsonb, timestamptz, uuid),
                @schema@.half_commit, @schema@.half_rollback, @schema@.half_timeline,
                @schema@.half_claim_checks, @schema@.half_record_answer, @schema@.half_record_silence,
                @schema@.fence_transaction TO %1$I',
            either);
    END LOOP;
    IF application IS NOT NULL THEN
        EXECUTE format('
            GRANT SELECT, INSERT ON @schema@.message TO %1$I;
            GRANT EXECUTE ON FUNCTION @schema@.enqueue(text, text, bytea, jsonb, timestamptz, uuid),
                @schema@.log_transaction, @schema@.mark_processed TO %1$I',
            application);
    END IF;
    IF relay IS NOT NULL THEN
        EXECUTE format('
            GRANT SELECT ON @schema@.schema_version TO %1$I;
            GRANT SELECT, UPDATE ON @schema@.lane, @schema@.floor, @schema@.routing TO %1$I;
            GRANT SELECT, DELETE ON @schema@.message, @schema@.scheduled, @schema@.half_transaction, @schema@.half_message,
                @schema@.half_step, @schema@.half_answer, @schema@.transaction_log, @schema@.inbox TO %1$I;
            GRANT SELECT, INSERT, DELETE ON @schema@.pending, @schema@.parked, @schema@.half_check, @schema@.pause TO %1$I;
            GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.hold, @schema@.done, @schema@.relay, @schema@.chore TO %1$I;
            GRANT EXECUTE ON FUNCTION @schema@.half_decide, @schema@.replay_messages TO %1$I;
            GRANT SELECT, USAGE ON SEQUENCE @schema@.seq TO %1$I',
            relay);
    END IF;
END
$$;

-- These run with the owner's rights.
REVOKE EXECUTE ON FUNCTION
    @schema@.enqueue(text, text, bytea, jsonb, timestamptz, uuid),
    @schema@.number_message, @schema@.forget_messages, @schema@.replay_messages,
    @schema@.half_prepare(text, text, text, text, bytea, jsonb, timestamptz, uuid),
    @schema@.half_decide, @schema@.half_commit, @schema@.half_rollback, @schema@.half_timeline,
    @schema@.half_claim_checks, @schema@.half_record_answer, @schema@.half_record_silence,
    @schema@.log_transaction, @schema@.fence_transaction, @schema@.mark_processed
FROM PUBLIC;
