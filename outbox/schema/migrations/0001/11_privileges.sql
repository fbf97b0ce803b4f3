-- Privileges ----------------------------------------------------------------------------------

CREATE FUNCTION @schema@.relay_privileges() RETURNS TABLE (relation text, privilege text) LANGUAGE sql STABLE AS $$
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
        EXECUTE (SELECT string_agg(format('GRANT %s ON @schema@.%I TO %I', p.privilege, p.relation, relay), '; ')
            FROM @schema@.relay_privileges() p);
        EXECUTE format('GRANT EXECUTE ON FUNCTION @schema@.half_decide, @schema@.replay_messages TO %I', relay);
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
