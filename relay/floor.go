package relay

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// An old snapshot keeps vacuum from removing sent rows, and a scan from the start of pending
// would then slow without end. So scans start at a floor, which trails the traffic by at most
// a second or this many rows.
const floorRows = 10_000

type floorKeeper struct {
	// removed counts the pending rows that this relay has removed since it raised the floor.
	removed atomic.Int64
	urgent  signal
}

func (f *floorKeeper) count(removed int) {
	if total := f.removed.Add(int64(removed)); total/floorRows != (total-int64(removed))/floorRows {
		f.urgent.raise()
	}
}

func (r *Relay) keepFloor(ctx context.Context) {
	trouble := r.setbacksOf("floor")
	for r.floor.urgent.wait(ctx, time.Second) {
		if removed := r.floor.removed.Load(); removed > 0 {
			raised, err := r.raiseFloor(ctx)
			if !trouble.failed(ctx, err) && raised {
				r.floor.removed.Add(-removed)
			}
		}
	}
}

const (
	lastNumberSQL = `SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM @schema@.seq`

	// A transaction keeps this lock from its first nextval until its rows are visible.
	numberHoldersSQL = `
SELECT virtualtransaction, pid IS NULL FROM pg_locks
WHERE relation = '@schema@.seq'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

	raiseFloorSQL = `
UPDATE @schema@.floor f SET generation = generation + 1, seqs = ARRAY(
    SELECT greatest(l.floor, least($1::bigint, (
        SELECT seq - 1 FROM @schema@.pending WHERE lane = (l.number - 1)::smallint AND seq > l.floor ORDER BY seq LIMIT 1)))
    FROM unnest(f.seqs) WITH ORDINALITY l (floor, number) ORDER BY l.number)
WHERE generation = (SELECT generation FROM @schema@.floor ORDER BY generation DESC LIMIT 1 FOR UPDATE SKIP LOCKED)`
)

// raiseFloor reads the last number drawn, waits until all who may have drawn one have ended,
// and only then looks for the lowest pending row. The order of these steps is what keeps a slow
// commit from landing under the floor. One transaction keeps them on one server.
func (r *Relay) raiseFloor(ctx context.Context) (raised bool, err error) {
	err = r.db.transact(ctx, func(ctx context.Context, tx *transaction) error {
		var lastNumber int64
		tx.queue(lastNumberSQL).QueryRow(func(row pgx.Row) error { return row.Scan(&lastNumber) })
		if raised, err = outwaitNumberHolders(ctx, tx); raised {
			tx.queue(raiseFloorSQL, lastNumber)
		}
		return err
	})
	return raised, err
}

// outwaitNumberHolders is false if they take too long, as a prepared transaction may.
func outwaitNumberHolders(ctx context.Context, tx *transaction) (bool, error) {
	current, err := numberHolders(ctx, tx)
	pause := time.Millisecond
	// A holder may change its name when it is prepared, so prepared ones get a second wait.
	for _, onlyPrepared := range []bool{false, true} {
		awaited := current
		maps.DeleteFunc(awaited, func(_ string, prepared bool) bool { return onlyPrepared && !prepared })
		for err == nil && len(awaited) > 0 {
			if pause *= 2; pause > 100*time.Millisecond {
				return false, nil
			}
			time.Sleep(pause)
			current, err = numberHolders(ctx, tx)
			maps.DeleteFunc(awaited, func(holder string, _ bool) bool { _, still := current[holder]; return !still })
		}
	}
	return err == nil, err
}

// numberHolders says of each holder whether it is prepared.
func numberHolders(ctx context.Context, tx *transaction) (map[string]bool, error) {
	holders := map[string]bool{}
	tx.queue(numberHoldersSQL).Query(func(rows pgx.Rows) error {
		var holder string
		var prepared bool
		_, err := pgx.ForEachRow(rows, []any{&holder, &prepared}, func() error {
			holders[holder] = prepared
			return nil
		})
		return err
	})
	return holders, tx.flush(ctx)
}
