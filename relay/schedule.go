package relay

import (
	"context"
	"time"
)

const schedulePoll = 500 * time.Millisecond

const (
	untilDueSQL = `SELECT least(min(deliver_at) - now(), $1::interval) FROM @schema@.scheduled`

	// Two relays that each moved a part could swap the order of one key's messages.
	lockScheduleSQL = `SELECT pg_advisory_xact_lock('@schema@.scheduled'::regclass::oid::integer, 0)`

	moveDueSQL = `
WITH due AS (
    DELETE FROM @schema@.scheduled WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM @schema@.scheduled WHERE deliver_at <= statement_timestamp() ORDER BY deliver_at, seq LIMIT $1))
    RETURNING *
)
SELECT @schema@.join_queue(ARRAY(SELECT id FROM due ORDER BY deliver_at, seq))`
)

// keepSchedule gives delayed messages their place in the queue as they fall due.
func (r *Relay) keepSchedule(ctx context.Context) {
	trouble := r.setbacksOf("schedule")
	for pause := schedulePoll; sleep(ctx, pause); {
		if pause = schedulePoll; !r.active() {
			continue
		}
		var err error
		if pause, err = queryValue[time.Duration](ctx, r.db, untilDueSQL, schedulePoll); err == nil && pause <= 0 {
			err = r.db.transact(ctx, func(_ context.Context, tx *transaction) error {
				tx.queue(lockScheduleSQL)
				tx.queue(moveDueSQL, maxTurnRows)
				return nil
			})
			r.poller.sawWork(0)
		} else {
			pause = max(pause, busiestPoll) // so that messages which fall due close together move together
		}
		trouble.failed(ctx, err)
	}
}
