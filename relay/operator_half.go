package relay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

var errNoTransaction = fmt.Errorf("%w: the producer group has no half transaction with this id", ErrNotFound)

// HalfTransaction is a row of the view half_status.
type HalfTransaction struct {
	ProducerGroup string `json:"producer_group"`
	TransactionID string `json:"transaction_id"`
	// Status is HALF, UNRESOLVED, COMMITTED or ROLLED_BACK.
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"created_at"`
	// Checks counts the check-backs that were answered.
	Checks int `json:"checks"`
	// LastError is why the latest check-back got no answer.
	LastError string `json:"last_error"`
}

const halfColumns = `producer_group, transaction_id, status, created_at, checks, coalesce(last_error, '')`

// Transactions that no relay has seen yet are still in half_step.
const undecidedRows = `(
    SELECT producer_group, transaction_id FROM @schema@.half_check
    UNION
    SELECT producer_group, transaction_id FROM @schema@.half_step WHERE step = 'prepared'
) open JOIN @schema@.half_status USING (producer_group, transaction_id)
WHERE decided_at IS NULL`

const undecidedSQL = `SELECT ` + halfColumns + ` FROM ` + undecidedRows + ` AND $1 IN ('', producer_group) ORDER BY status = 'HALF', created_at LIMIT $2`

// Undecided lists the half transactions of a group, or of all if it is empty: UNRESOLVED ones
// first, and then the oldest.
func (o *Operator) Undecided(ctx context.Context, group string, limit int) ([]HalfTransaction, error) {
	return list[HalfTransaction](ctx, o.db, undecidedSQL, group, limit)
}

// TimelineStep is one event of a timeline.
type TimelineStep struct {
	At     time.Time `json:"at"`
	Step   string    `json:"step"`
	Detail string    `json:"detail"`
}

// HalfHistory is a half transaction with all that happened to it.
type HalfHistory struct {
	HalfTransaction
	Timeline []TimelineStep `json:"timeline"`
}

const (
	halfTransactionSQL = `SELECT ` + halfColumns + ` FROM @schema@.half_status WHERE (producer_group, transaction_id) = ($1, $2)`
	halfTimelineSQL    = `SELECT at, step, coalesce(detail, '') FROM @schema@.half_timeline($1, $2)`
)

// HalfHistory reads one half transaction.
func (o *Operator) HalfHistory(ctx context.Context, group, transactionID string) (HalfHistory, error) {
	found, err := list[HalfTransaction](ctx, o.db, halfTransactionSQL, group, transactionID)
	if err != nil {
		return HalfHistory{}, err
	}
	if len(found) == 0 {
		return HalfHistory{}, errNoTransaction
	}
	timeline, err := list[TimelineStep](ctx, o.db, halfTimelineSQL, group, transactionID)
	return HalfHistory{found[0], timeline}, err
}

// CommitHalf publishes the messages of an undecided transaction.
func (o *Operator) CommitHalf(ctx context.Context, group, transactionID string) error {
	return o.decideHalf(ctx, group, transactionID, "COMMITTED")
}

// RollbackHalf gives up on the messages of an undecided transaction.
func (o *Operator) RollbackHalf(ctx context.Context, group, transactionID string) error {
	return o.decideHalf(ctx, group, transactionID, "ROLLED_BACK")
}

// Unlike a producer's, an operator's rollback of an unknown id is a typing error.
const decideHalfSQL = `
SELECT @schema@.half_decide($1, $2, $3, 'operator')::text FROM @schema@.half_transaction
WHERE (producer_group, transaction_id) = ($1, $2)`

func (o *Operator) decideHalf(ctx context.Context, group, transactionID, decision string) error {
	_, err := queryValue[string](ctx, o.db, decideHalfSQL, group, transactionID, decision)
	if errors.Is(err, pgx.ErrNoRows) {
		return errNoTransaction
	}
	return err
}
