package schema

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// ErrSequenceReset reports that new messages are numbered where relays no longer look.
var ErrSequenceReset = fmt.Errorf(
	`%w: its sequence was reset, as by an upgrade through logical replication; run "outbox-relay migrate"`, ErrUnusable)

// The sequence is read after the snapshot was taken, so it can only trail if it was reset.
const numberingBrokenSQL = `
SELECT EXISTS (
    SELECT FROM @schema@.floor, unnest(seqs) WITH ORDINALITY l (floor, number),
    LATERAL (SELECT min(seq) AS first, max(seq) AS last FROM @schema@.pending WHERE lane = (l.number - 1)::smallint) p
    WHERE p.first <= l.floor OR greatest(p.last, l.floor) > (SELECT last_value FROM @schema@.seq))`

func numberingBroken(ctx context.Context, tx pgx.Tx, name Name) (broken bool, err error) {
	err = tx.QueryRow(ctx, name.Expand(numberingBrokenSQL), unprepared).Scan(&broken)
	return broken, err
}

// Rows under a floor were written after the reset, so they go behind all others, in their order.
const repairNumberingSQL = `
LOCK @schema@.pending, @schema@.floor IN EXCLUSIVE MODE;
SELECT setval('@schema@.seq', greatest(
    (SELECT last_value FROM @schema@.seq),
    (SELECT max(seq) FROM @schema@.pending),
    (SELECT max(floor) FROM @schema@.floor f, unnest(f.seqs) AS u (floor))));
WITH stranded AS (
    DELETE FROM @schema@.pending p USING @schema@.floor f WHERE p.seq <= f.seqs[p.lane + 1] RETURNING p.*
)
INSERT INTO @schema@.pending (since, id, size, lane, strand, topic)
SELECT since, id, size, lane, strand, topic FROM stranded ORDER BY seq`

func repairNumbering(ctx context.Context, tx pgx.Tx, name Name) error {
	broken, err := numberingBroken(ctx, tx, name)
	if broken {
		_, err = tx.Exec(ctx, name.Expand(repairNumberingSQL))
	}
	return err
}
