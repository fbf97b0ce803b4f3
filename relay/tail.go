package relay

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

const (
	tailPoll = 200 * time.Millisecond
	// A commit may show this long after it drew its number, and still be seen.
	tailLookBack = 3 * time.Second
)

// Done has no time of commit, so its rows count from when they finished.
const numberedSinceSQL = `
SELECT array_agg(id ORDER BY since, seq) FROM (
    SELECT id, seq, since FROM @schema@.lane, LATERAL (
        SELECT * FROM @schema@.queue WHERE seq > ($1::bigint[])[lane + 1] AND seq < upper(numbers) ORDER BY seq) q
    UNION ALL
    SELECT id, seq, since FROM (
        SELECT id, seq, since, strand FROM @schema@.parked
        UNION ALL
        SELECT id, seq, done_at, strand FROM @schema@.done WHERE done_at >= $2
    ) moved WHERE seq > $1[@schema@.lane_of(strand) + 1]
) numbered`

type tailMark struct {
	// Numbers has the highest of each lane.
	Numbers []int64
	At      time.Time
}

// Tail shows each message that commits or falls due from now on, until ctx ends. It changes
// nothing. It may miss a message that is cleaned up at once, or that was prepared long before
// it committed.
func (o *Operator) Tail(ctx context.Context, show func(MessageReport) error) error {
	var marks []tailMark
	for seen := map[pgtype.UUID]bool{}; len(marks) == 0 || sleep(ctx, tailPoll); {
		now, err := list[tailMark](ctx, o.db, `SELECT (`+highestNumbersSQL+`), now()`)
		if marks = append(marks, now...); err == nil {
			seen, err = o.showUnseen(ctx, marks[0], seen, show)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
		for len(marks) > 1 && marks[len(marks)-1].At.Sub(marks[1].At) > tailLookBack {
			marks = marks[1:]
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil
}

func (o *Operator) showUnseen(ctx context.Context, since tailMark, seen map[pgtype.UUID]bool, show func(MessageReport) error) (map[pgtype.UUID]bool, error) {
	ids, err := surveyValue[[]pgtype.UUID](ctx, o.db, numberedSinceSQL, since.Numbers, since.At)
	if err != nil {
		return nil, err
	}
	current := make(map[pgtype.UUID]bool, len(ids))
	unseen := slices.DeleteFunc(ids, func(id pgtype.UUID) bool { current[id] = true; return seen[id] })
	for chunk := range slices.Chunk(unseen, 1000) {
		reports, err := o.reports(ctx, chunk)
		for i := 0; i < len(reports) && err == nil; i++ {
			err = show(reports[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return current, nil
}
