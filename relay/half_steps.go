package relay

import (
	"context"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"
)

const halfStepsPoll = time.Second

// HalfStep is a kind of event in the life of a half transaction.
type HalfStep struct {
	// Step is prepared, checked, unresolved, committed, rolled back or sent.
	Step string
	// Detail is a check's answer, or who decided.
	Detail string
}

// It is counted from zero, so that an alert sees its first increase.
var unresolved = HalfStep{Step: "unresolved"}

type halfName struct{ group, transactionID string }

type halfStepCounts struct {
	mutex  sync.Mutex
	counts map[HalfStep]uint64
}

func (c *halfStepCounts) snapshot() map[HalfStep]uint64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return maps.Clone(c.counts)
}

func (r *Relay) noteHalfStep(name halfName, step HalfStep, field zap.Field) {
	r.halfSteps.mutex.Lock()
	r.halfSteps.counts[step]++
	r.halfSteps.mutex.Unlock()
	level := zap.InfoLevel
	if step == unresolved {
		level = zap.ErrorLevel
	}
	if line := r.log.Check(level, "half transaction "+step.Step); line != nil {
		line.Write(zap.String("producer_group", name.group), zap.String("transaction_id", name.transactionID),
			zap.String("detail", step.Detail), field)
	}
}

const (
	anyHalfStepSQL = `SELECT min(position) IS NOT NULL FROM @schema@.half_step`

	// With two takers, one could add a check after the other had seen the decision.
	lockHalfStepsSQL = `SELECT pg_advisory_xact_lock('@schema@.half_step'::regclass::oid::integer, 0)`

	takeHalfStepsSQL = `
WITH taken AS (
    DELETE FROM @schema@.half_step WHERE ctid = ANY (ARRAY(SELECT ctid FROM @schema@.half_step ORDER BY position LIMIT $1))
    RETURNING *
), opened AS (
    INSERT INTO @schema@.half_check (producer_group, transaction_id, since)
    SELECT producer_group, transaction_id, at FROM taken s
    WHERE step = 'prepared' AND 'HALF' = (
        SELECT state FROM @schema@.half_transaction t WHERE (t.producer_group, t.transaction_id) = (s.producer_group, s.transaction_id))
    ON CONFLICT DO NOTHING
), closed AS (
    DELETE FROM @schema@.half_check c USING taken s
    WHERE s.step IN ('committed', 'rolled back') AND (c.producer_group, c.transaction_id) = (s.producer_group, s.transaction_id)
)
SELECT producer_group, transaction_id, step, detail, at FROM taken ORDER BY position`
)

// followHalfSteps reports what producers and check-backs did, and lists undecided transactions
// for checking.
func (r *Relay) followHalfSteps(ctx context.Context) {
	trouble := r.setbacksOf("half steps")
	for pause := halfStepsPoll; sleep(ctx, pause); {
		if pause = halfStepsPoll; r.standing.Load().err != nil {
			continue
		}
		waiting, err := queryValue[bool](ctx, r.db, anyHalfStepSQL)
		if waiting {
			var taken int
			if taken, err = r.takeHalfSteps(ctx); taken == maxTurnRows {
				pause = 0
			}
		}
		trouble.failed(ctx, err)
	}
}

func (r *Relay) takeHalfSteps(ctx context.Context) (int, error) {
	type event struct {
		Group, TransactionID string
		HalfStep
		At time.Time
	}
	var events []event
	err := r.db.transact(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(lockHalfStepsSQL)
		queueList(tx, &events, takeHalfStepsSQL, maxTurnRows)
		return nil
	})
	if err != nil {
		return 0, err
	}
	for _, e := range events {
		r.noteHalfStep(halfName{e.Group, e.TransactionID}, e.HalfStep, zap.Time("at", e.At))
	}
	return len(events), nil
}
