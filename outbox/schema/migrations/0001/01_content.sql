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

-- Written once. Each row has its state in exactly one of scheduled, queue, parked and done.
CREATE TABLE @schema@.message (
    id         uuid PRIMARY KEY DEFAULT @schema@.new_id(),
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
