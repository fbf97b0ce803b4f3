package relay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Replay chooses SENT messages to send again. Earlier replays are left out.
type Replay struct {
	Topic string `json:"topic"`
	// Key is nil for every key.
	Key *string `json:"key"`
	// From and Until bound the time of sending; Until is excluded. Zero is no bound.
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	// ToTopic is empty for the same topic.
	ToTopic string `json:"to_topic"`
	// NewIDs makes consumers with an inbox handle the messages again. By default they have
	// their old ids, and only a consumer that missed them acts.
	NewIDs bool `json:"new_ids"`
	Bulk
}

const replayableSQL = `
SELECT d.id, done_at, seq, coalesce(octet_length(payload), 0)
FROM (SELECT * FROM @schema@.%s WHERE ` + inStretch + `) d JOIN @schema@.message m USING (id)
WHERE outcome = 'SENT' AND done_at >= $3 AND done_at < $4 AND topic = $5 AND replay_of IS NULL
    AND ($6::text IS NULL OR strand = (SELECT @schema@.strand_of($5, $6, NULL)))`

type replayable struct {
	ID     pgtype.UUID
	SentAt time.Time
	Seq    int64
	Bytes  int
}

// Replay enqueues copies, in the order in which the originals were sent, behind whatever their
// keys have waiting. It returns how many, also when it fails part of the way.
func (o *Operator) Replay(ctx context.Context, replay Replay) (int, error) {
	until := cmp.Or(replay.Until, time.Now().AddDate(1, 0, 0))
	if replay.Topic == "" || len(replay.ToTopic) > 255 || !replay.From.Before(until) {
		return 0, fmt.Errorf("%w: a replay needs a topic of 1 to 255 bytes, and a time range that begins before it ends", ErrInvalid)
	}
	var chosen []replayable
	for table, finished := range map[string]string{"queue": "receipted", "done": "done"} {
		err := o.walk(ctx, table, replay.Bulk, func(from, to pgtype.TID) error {
			found, err := list[replayable](ctx, o.db, fmt.Sprintf(replayableSQL, finished), from, to, replay.From, until, replay.Topic, replay.Key)
			chosen = append(chosen, found...)
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	if replay.DryRun {
		return len(chosen), nil
	}
	slices.SortFunc(chosen, func(a, b replayable) int { return cmp.Or(a.SentAt.Compare(b.SentAt), cmp.Compare(a.Seq, b.Seq)) })
	return o.enqueueCopies(ctx, replay, chosen)
}

func (o *Operator) enqueueCopies(ctx context.Context, replay Replay, chosen []replayable) (total int, err error) {
	for next := 0; next < len(chosen); {
		var ids []pgtype.UUID
		for bytes := 0; next < len(chosen) && len(ids) < maxTurnRows && bytes < maxTurnBytes; next++ {
			ids, bytes = append(ids, chosen[next].ID), bytes+chosen[next].Bytes
		}
		var copied int
		err := o.db.decide(ctx, func(_ context.Context, tx *transaction) error {
			tx.queue(`SELECT @schema@.replay_messages($1, nullif($2, ''), $3)`, ids, replay.ToTopic, !replay.NewIDs).
				QueryRow(func(row pgx.Row) error { return row.Scan(&copied) })
			return nil
		})
		if err != nil {
			return total, err
		}
		total += copied
		replay.report("enqueuing", next, len(chosen))
	}
	return total, nil
}
