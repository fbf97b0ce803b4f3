-- Off the queue: delayed, held back, or finished in another way than by a lane turn ------------

CREATE TABLE @schema@.scheduled (
    deliver_at timestamptz NOT NULL,
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    id         uuid PRIMARY KEY,
    strand     bytea NOT NULL,
    topic      text NOT NULL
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
    since    timestamptz NOT NULL,
    id       uuid PRIMARY KEY,
    size     integer NOT NULL,
    strand   bytea NOT NULL,
    topic    text NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01);
CREATE INDEX parked_order ON @schema@.parked (strand, position);

CREATE TABLE @schema@.done (
    id         uuid PRIMARY KEY,
    done_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    seq        bigint NOT NULL,
    attempts   integer NOT NULL,
    strand     bytea NOT NULL,
    outcome    text NOT NULL,
    sink       text,
    last_error text
);
CREATE INDEX done_dead ON @schema@.done (id) WHERE outcome = 'DEAD';
CREATE INDEX done_recent ON @schema@.done USING brin (done_at) WITH (autosummarize = on);

-- A strand's messages were sent in the order of done_at, and then seq.
CREATE VIEW @schema@.finished AS
SELECT id, done_at, seq, outcome, sink FROM @schema@.done
UNION ALL
SELECT id, done_at, seq, outcome, sink FROM @schema@.receipted;
