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

const numberedSinceSQL = `
SELECT array_agg(id ORDER BY seq) FROM (
    SELECT id, seq FROM @schema@.pending WHERE lane = ANY (ARRAY(TABLE @schema@.lane)) AND seq > $1
    UNION ALL
    SELECT id, seq FROM @schema@.parked WHERE seq > $1
    UNION ALL
    SELECT id, seq FROM @schema@.done WHERE done_at >= $2 AND seq > $1
) numbered`

type tailMark struct {
	Number int64
	At     time.Time
}

// Tail shows each message that commits or falls due from now on, until ctx ends. It changes
// nothing. It may miss a message that is cleaned up at once, or that was prepared long before
// it committed.
func (o *Operator) Tail(ctx context.Context, show func(MessageReport) error) error {
	var marks []tailMark
	for seen := map[pgtype.UUID]bool{}; len(marks) == 0 || sleep(ctx, tailPoll); {
		now, err := list[tailMark](ctx, o.db, `SELECT (`+lastNumberSQL+`), now()`)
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
	ids, err := surveyValue[[]pgtype.UUID](ctx, o.db, numberedSinceSQL, since.Number, since.At)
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
