-- The queue -----------------------------------------------------------------------------------
-- Sending a message changes none of its rows. A lane's progress says which numbers are left,
-- and a receipt covers a whole run of those that were sent.

-- A strand is the unit of order: one (topic, key), or one message that has no key.
CREATE FUNCTION @schema@.strand_of(topic text, key text, id uuid) RETURNS bytea LANGUAGE sql STABLE
RETURN substr(sha256(coalesce(
    convert_to(topic, 'UTF8') || '\x00'::bytea || convert_to(key, 'UTF8'),
    uuid_send(id))), 1, 16);

CREATE FUNCTION @schema@.lane_of(strand bytea) RETURNS smallint LANGUAGE sql IMMUTABLE
RETURN get_byte(strand, 0) % 16;

-- Kept in the queues, so that a relay can bound a batch before it reads any content.
CREATE FUNCTION @schema@.size_of(m @schema@.message) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN octet_length(m.topic) + coalesce(octet_length(m.key), 0)
    + coalesce(octet_length(m.payload), 0) + coalesce(octet_length(m.headers::text), 0);

-- Each lane has its own numbers. A sequence that was reset draws from lowest, well under those
-- in use, so that no number comes twice. These rows are only ever locked, so they cannot bloat.
CREATE TABLE @schema@.lane (
    lane    smallint PRIMARY KEY,
    lowest  bigint NOT NULL,
    numbers int8range NOT NULL
);
INSERT INTO @schema@.lane
SELECT n, n << 56, int8range((n << 56) + (1::bigint << 48), (n + 1) << 56) FROM generate_series(0::bigint, 15) n;

-- With a cache, sessions would draw numbers out of order.
DO $$
DECLARE
    l @schema@.lane;
    sequences text[];
BEGIN
    FOR l IN SELECT * FROM @schema@.lane ORDER BY lane LOOP
        EXECUTE format('CREATE SEQUENCE @schema@.seq_%s MINVALUE %s CACHE 1', l.lane, l.lowest);
        PERFORM setval('@schema@.seq_' || l.lane, lower(l.numbers) - 1);
        sequences := sequences || format('%L::regclass', '@schema@.seq_' || l.lane);
    END LOOP;
    EXECUTE format('CREATE FUNCTION @schema@.sequence_of(lane smallint) RETURNS regclass LANGUAGE sql IMMUTABLE RETURN (ARRAY[%s])[lane + 1]',
        array_to_string(sequences, ', '));
END
$$;

-- Call it only within an INSERT into queue, whose lock tells relays that a number may be out.
CREATE FUNCTION @schema@.draw_number(strand bytea) RETURNS bigint LANGUAGE sql
RETURN nextval(@schema@.sequence_of(@schema@.lane_of(strand)));

-- A row is pending, or was sent by a lane turn. Truncation is off because its lock would stall commits.
CREATE TABLE @schema@.queue (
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

CREATE FUNCTION @schema@.join_queue(ids uuid[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO @schema@.queue (seq, id, size, place, strand, topic)
    SELECT @schema@.draw_number(strand), id, @schema@.size_of(m), m.ctid, strand, topic
    FROM unnest(ids) WITH ORDINALITY wanted (id, position) JOIN @schema@.message m USING (id),
        LATERAL (SELECT @schema@.strand_of(topic, key, id) AS strand) _
    ORDER BY position
$$;

-- One row a lane: the numbers that no turn has dealt with. Commits show out of order, so there
-- may be gaps before the last range. Each update raises the key, so a backward index scan meets
-- the live version first, however long an old snapshot holds back vacuum.
CREATE TABLE @schema@.progress (
    lane       smallint,
    generation bigint,
    waiting    int8multirange NOT NULL,
    PRIMARY KEY (lane, generation)
) WITH (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
INSERT INTO @schema@.progress SELECT lane, 0, multirange(numbers) FROM @schema@.lane;

CREATE VIEW @schema@.lane_progress AS
SELECT l.*, p.ctid AS progress_row, p.waiting FROM @schema@.lane l,
    LATERAL (SELECT ctid, waiting FROM @schema@.progress WHERE lane = l.lane ORDER BY generation DESC LIMIT 1) p;

-- One row: whoever drew a number up to seqs[lane + 1] has ended, so a gap there is for good.
CREATE TABLE @schema@.horizon (
    generation bigint PRIMARY KEY,
    seqs       bigint[] NOT NULL
);
INSERT INTO @schema@.horizon VALUES (0, array_fill(0, ARRAY[16]));

CREATE TABLE @schema@.receipt (
    first_seq bigint NOT NULL,
    last_seq  bigint PRIMARY KEY,
    done_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    sink      text NOT NULL
);
-- It finds recent rows at almost no cost to a turn.
CREATE INDEX receipt_recent ON @schema@.receipt USING brin (done_at) WITH (autosummarize = on);

-- A lane's rows come in the order of their numbers.
CREATE VIEW @schema@.pending AS
SELECT p.lane, q.* FROM @schema@.lane_progress p, unnest(p.waiting) r,
    LATERAL (SELECT * FROM @schema@.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq) q;

CREATE VIEW @schema@.receipted AS
SELECT q.ctid, q.id, q.seq, q.since, q.strand, r.done_at, r.sink, 'SENT' AS outcome FROM @schema@.queue q,
    LATERAL (SELECT * FROM @schema@.receipt WHERE last_seq >= q.seq ORDER BY last_seq LIMIT 1) r
WHERE r.first_seq <= q.seq;

-- Rows that are neither, because their sequence was set back. It reads every receipt.
CREATE VIEW @schema@.stranded AS
SELECT q.* FROM (
    SELECT lag(last_seq, 1, -1::bigint) OVER (ORDER BY last_seq) + 1 AS gap_from, first_seq AS gap_until
    FROM (SELECT first_seq, last_seq FROM @schema@.receipt UNION ALL SELECT 16::bigint << 56, 16::bigint << 56) covered
) gaps,
    unnest(int8multirange(int8range(gap_from, gap_until))
        - (SELECT range_agg(w) FROM @schema@.lane_progress, unnest(waiting) w)) r,
    LATERAL (SELECT * FROM @schema@.queue WHERE seq >= lower(r) AND seq < upper(r) ORDER BY seq) q
WHERE gap_from < gap_until;

-- The highest number that each lane is known to have drawn, and whether its sequence was reset.
-- That is read after the snapshot was taken, so it can trail for no other reason.
CREATE VIEW @schema@.numbering AS
SELECT lane, highest, coalesce(pg_sequence_last_value(@schema@.sequence_of(lane)), lowest) < highest
    OR EXISTS (SELECT FROM @schema@.queue WHERE seq >= lowest AND seq < lower(numbers) ORDER BY seq OFFSET 0) AS broken
FROM @schema@.lane_progress, LATERAL (SELECT greatest(
    (SELECT max(lower(r)) - 1 FROM unnest(waiting) r),
    (SELECT seqs[lane + 1] FROM @schema@.horizon ORDER BY generation DESC LIMIT 1),
    (SELECT seq FROM @schema@.queue WHERE seq >= lowest AND seq < upper(numbers) ORDER BY seq DESC LIMIT 1)) AS highest OFFSET 0) _;
