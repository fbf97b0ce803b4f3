package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/outboxrelay/outbox-relay/outbox/schema"
)

// An Operator's errors wrap these where the request is at fault.
var (
	// ErrInvalid means that the request is malformed.
	ErrInvalid = errors.New("invalid request")
	// ErrNotFound means that nothing is in the state that the request needs, or is no longer.
	ErrNotFound = errors.New("not found")
)

// Operator mends an outbox, safely beside running relays. It needs the relay's grants.
type Operator struct{ db *database }

// NewOperator connects at first use.
func NewOperator(ctx context.Context, databaseURL string, name schema.Name) (*Operator, error) {
	db, err := newDatabase(databaseURL, name, 2, 5*time.Minute)
	if err != nil {
		return nil, err
	}
	return &Operator{db}, db.open(ctx)
}

// Close releases the connections.
func (o *Operator) Close() { o.db.pool.Close() }

// StuckMessage is DEAD, or is RETRYING at the head of its key.
type StuckMessage struct {
	ID    string `json:"id"`
	Topic string `json:"topic"`
	// Key is nil when there is none.
	Key    *string `json:"key"`
	Status string  `json:"status"`
	Error  string  `json:"error"`
	// Blocks counts the messages that wait behind it.
	Blocks int `json:"blocks"`
}

const stuckSQL = `
SELECT id::text, topic, key, status, coalesce(last_error, ''), blocks FROM (
    SELECT (SELECT id FROM @schema@.parked WHERE strand = h.strand ORDER BY position LIMIT 1) AS id,
        CASE WHEN retry_at IS NULL THEN 'DEAD' ELSE 'RETRYING' END AS status, last_error,
        (SELECT count(*) - 1 FROM @schema@.parked WHERE strand = h.strand) AS blocks
    FROM (
        SELECT * FROM @schema@.hold WHERE retry_at IS NULL OR NOT $2
        ORDER BY CASE WHEN retry_at IS NULL THEN (SELECT since FROM @schema@.parked WHERE strand = hold.strand ORDER BY position LIMIT 1) END,
            attempts DESC, strand
        LIMIT $1
    ) h
    UNION ALL
    (SELECT id, outcome, last_error, 0 FROM @schema@.done WHERE outcome = 'DEAD' ORDER BY id LIMIT $1)
) stuck, LATERAL (SELECT topic, key, created_at FROM @schema@.message WHERE id = stuck.id OFFSET 0) m
ORDER BY status, created_at, id LIMIT $1`

// Dead lists the oldest DEAD messages.
func (o *Operator) Dead(ctx context.Context, limit int) ([]StuckMessage, error) {
	return list[StuckMessage](ctx, o.db, stuckSQL, limit, true)
}

// No turn claims a DEAD hold, so the parking lock is all that these statements need.
const deadHoldSQL = `
SELECT h.* FROM @schema@.parked p JOIN @schema@.hold h USING (strand)
WHERE p.id = $1 AND h.retry_at IS NULL
    AND p.id = (SELECT id FROM @schema@.parked WHERE strand = p.strand ORDER BY position LIMIT 1)`

const retrySQL = `
WITH blocking AS (
    UPDATE @schema@.hold SET retry_at = now() WHERE strand = (SELECT strand FROM (` + deadHoldSQL + `) h) RETURNING 1
), skipped AS (
    DELETE FROM @schema@.done WHERE id = $1 AND outcome = 'DEAD' RETURNING id
)
SELECT EXISTS (TABLE blocking) OR EXISTS (TABLE skipped) FROM @schema@.join_queue(ARRAY(TABLE skipped))`

// Retry gives a DEAD message another attempt. One that its route skipped joins the end of its
// key's order.
func (o *Operator) Retry(ctx context.Context, id string) error {
	return o.act(ctx, retrySQL, "DEAD", id)
}

const discardSQL = `
WITH dead AS (
    SELECT h.*, EXISTS (SELECT FROM @schema@.parked WHERE strand = h.strand AND id <> $1 OFFSET 0) AS blocks
    FROM (` + deadHoldSQL + `) h
), unparked AS (
    DELETE FROM @schema@.parked WHERE id = $1 AND EXISTS (TABLE dead) RETURNING seq
), released AS (
    UPDATE @schema@.hold SET attempts = 0, last_error = NULL, retry_at = now() WHERE strand = (SELECT strand FROM dead WHERE blocks)
), dropped AS (
    DELETE FROM @schema@.hold WHERE strand = (SELECT strand FROM dead WHERE NOT blocks)
), blocking AS (
    INSERT INTO @schema@.done (id, seq, strand, outcome, attempts, last_error)
    SELECT $1, seq, strand, 'DISCARDED', attempts, last_error FROM dead, unparked RETURNING 1
), skipped AS (
    UPDATE @schema@.done SET outcome = 'DISCARDED', done_at = now() WHERE id = $1 AND outcome = 'DEAD' RETURNING 1
)
SELECT EXISTS (TABLE blocking) OR EXISTS (TABLE skipped)`

// Discard gives up on a DEAD message, and lets its key go on. The content is kept.
func (o *Operator) Discard(ctx context.Context, id string) error {
	return o.act(ctx, discardSQL, "DEAD", id)
}

// The row's lock decides between this and a relay that finds the message due.
const cancelSQL = `
WITH cancelled AS (DELETE FROM @schema@.scheduled WHERE id = $1 RETURNING id, seq, strand), marked AS (
    INSERT INTO @schema@.done (id, seq, strand, outcome, attempts) SELECT id, seq, strand, 'DISCARDED', 0 FROM cancelled RETURNING 1
)
SELECT EXISTS (TABLE marked)`

// Cancel discards a delayed message that is not due yet.
func (o *Operator) Cancel(ctx context.Context, id string) error {
	return o.act(ctx, cancelSQL, "SCHEDULED", id)
}

func parseID(id string) (uuid pgtype.UUID, err error) {
	if uuid.Scan(id) != nil {
		return uuid, fmt.Errorf("%w: %q is not a message id", ErrInvalid, id)
	}
	return uuid, nil
}

func (o *Operator) act(ctx context.Context, sql, status, id string) error {
	uuid, err := parseID(id)
	if err != nil {
		return err
	}
	return o.change(ctx, fmt.Errorf("%w: no %s message has the id %s", ErrNotFound, status, id), sql, uuid)
}

// change runs a statement that says whether it found its object.
func (o *Operator) change(ctx context.Context, missing error, sql string, args ...any) error {
	var found bool
	err := o.db.decide(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(lockParkingSQL)
		tx.queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(&found) })
		return nil
	})
	if err == nil && !found {
		return missing
	}
	return err
}
