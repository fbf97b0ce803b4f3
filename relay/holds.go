package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	holdsPoll = 500 * time.Millisecond
	probeRows = 64
)

// This hops from topic to topic through the index, so it costs the same however many holds
// each has.
const dueTopicsSQL = `
WITH RECURSIVE earliest AS (
    (SELECT topic, retry_at FROM @schema@.hold WHERE retry_at IS NOT NULL ORDER BY topic, retry_at LIMIT 1)
    UNION ALL
    SELECT later.* FROM earliest, LATERAL (
        SELECT topic, retry_at FROM @schema@.hold
        WHERE retry_at IS NOT NULL AND topic > earliest.topic ORDER BY topic, retry_at LIMIT 1
    ) later
)
SELECT array_agg(topic) FROM earliest WHERE retry_at <= now()`

// retrier takes the retry turns of one outlet.
type retrier struct {
	*Relay
	outlet *outlet
	size   *batchSize
	// catchingUp is set when the last turn moved on and left little behind.
	catchingUp bool
}

// workHolds takes retry turns for one outlet until ctx ends.
func (r *Relay) workHolds(ctx context.Context, out *outlet) {
	worker := retrier{Relay: r, outlet: out, size: newBatchSize(r.config.TurnTimeout)}
	trouble := r.setbacksOf("holds")
	for ctx.Err() == nil {
		progressed, err := worker.round(ctx)
		if !trouble.failed(ctx, err) && !progressed {
			// The sleep keeps a stream of messages for a dead key from causing a round each.
			sleep(ctx, 10*time.Millisecond)
			out.holdsDue.wait(ctx, r.poller.relaxed(holdsPoll))
		}
	}
}

// round gives one turn to each of the outlet's topics that has a hold due.
func (w *retrier) round(ctx context.Context) (progressed bool, err error) {
	if !w.standing.Load().live || w.outlet.failure() != nil {
		return false, nil
	}
	w.outlet.forgetStaleOutages()
	topics, err := queryValue[[]string](ctx, w.db, dueTopicsSQL)
	for _, topic := range topics {
		allowed, probe := w.outlet.retryPlan(topic)
		if !allowed || w.routes.target(topic).outlet != w.outlet || w.standing.Load().pauseOf(topic, w.outlet) != nil {
			continue
		}
		rows := w.size.rows()
		if probe {
			rows = min(rows, probeRows)
		}
		start := time.Now()
		finished, full, err := w.turn(ctx, topic, rows)
		w.size.adjust(time.Since(start), full && finished > 0)
		if err != nil {
			return false, err
		}
		w.catchingUp = finished > 0 && !full
		progressed = progressed || finished > 0
	}
	return progressed, err
}

const claimHoldsSQL = `
SELECT strand, attempts FROM @schema@.hold WHERE topic = $1 AND retry_at <= now()
ORDER BY retry_at LIMIT $2 FOR UPDATE SKIP LOCKED`

// A busy key gains parked rows as fast as it sheds them. Keeping lane turns out for one turn
// lets its hold end. This is no part of correctness, so a lane that is taken is skipped.
const pauseLanesSQL = `
SELECT FROM @schema@.lane WHERE lane IN (
    SELECT @schema@.lane_of(strand) FROM @schema@.hold WHERE strand = ANY ($1::bytea[]) AND last_error IS NULL
) FOR UPDATE SKIP LOCKED`

// Like laneRowsSQL, this follows the claim. A message that has failed before goes alone.
var readHoldsSQL = readByID(`
SELECT p.*, false AS held FROM unnest($3::bytea[], $4::integer[]) h (strand, attempts), LATERAL (
    SELECT seq, id, size, strand FROM @schema@.parked WHERE strand = h.strand
    ORDER BY position LIMIT CASE WHEN h.attempts > 0 THEN 1 ELSE $5::integer END
) p
WHERE (SELECT fingerprint FROM @schema@.routing) = $2`)

// turn publishes up to rows parked messages of a topic's due holds.
func (w *retrier) turn(ctx context.Context, topic string, rows int) (finished int, full bool, err error) {
	var verdict verdict
	batch := newTurn()
	defer batch.release()
	err = w.db.transact(ctx, func(ctx context.Context, tx *transaction) error {
		strands, attempts, err := claimHolds(ctx, tx, topic, rows)
		if err != nil || len(strands) == 0 {
			return err
		}
		if w.catchingUp && w.outlet.obstacle(topic) == nil {
			tx.queue(pauseLanesSQL, strands)
		}
		perStrand := rows / len(strands)
		tx.queue(readHoldsSQL, w.size.bytes(), w.routes.fingerprint, strands, attempts, perStrand).
			Query(func(rows pgx.Rows) error { return batch.read(rows, w.routes) })
		if err := tx.flush(ctx); err != nil {
			return err
		}
		full = len(batch.entries) > rows/2 || batch.bytes >= w.size.bytes()
		ctx, cancel := context.WithTimeout(ctx, w.config.TurnTimeout/2)
		defer cancel()
		if entries := withAttempts(batch.entries, strands, attempts); len(entries) > 0 {
			w.outlet.publish(ctx, batch, entries)
		}
		verdict = judge(batch.entries)
		verdict.settleHolds(tx, strands)
		return nil
	})
	if err != nil {
		return 0, false, err
	}
	w.announce(verdict)
	return len(verdict.finished), full, nil
}

func claimHolds(ctx context.Context, tx *transaction, topic string, limit int) (strands [][]byte, attempts []int, err error) {
	tx.queue(claimHoldsSQL, topic, limit).Query(func(rows pgx.Rows) error {
		var claimed []byte
		var used int
		_, err := pgx.ForEachRow(rows, []any{&claimed, &used}, func() error {
			strands, attempts = append(strands, claimed), append(attempts, used)
			return nil
		})
		return err
	})
	err = tx.flush(ctx)
	return strands, attempts, err
}

// withAttempts gives entries their holds' counts, and returns those that can be published.
func withAttempts(entries []entry, strands [][]byte, attempts []int) (publishable []*entry) {
	used := make(map[strand]int, len(strands))
	for i, claimed := range strands {
		used[strand(claimed)] = attempts[i]
	}
	for i := range entries {
		if e := &entries[i]; e.topic != nil {
			e.attempts = used[e.strand]
			publishable = append(publishable, e)
		}
	}
	return publishable
}
