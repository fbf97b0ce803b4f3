package relay

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// Erasure names a message by its id, with its replays, or all messages of a key.
type Erasure struct {
	ID  string  `json:"id"`
	Key *string `json:"key"`
	// Topic narrows Key. Empty is every topic.
	Topic string `json:"topic"`
	Bulk
}

const (
	erasedKey = `key = $4 AND $5 IN ('', topic)`

	erasableSQL      = `SELECT array_agg(id) FROM @schema@.message WHERE ` + inStretch + ` AND ($3 IN (id, replay_of) OR ` + erasedKey + `)`
	erasableHalvesIn = ` FROM @schema@.half_message WHERE ` + inStretch + ` AND (id = $3 OR ` + erasedKey + `)`
)

// Erase deletes messages in any status, and returns how many. Once it has returned, none of them
// will be published. It cannot take back what a broker already has.
func (o *Operator) Erase(ctx context.Context, erasure Erasure) (total int, err error) {
	var id pgtype.UUID
	if (erasure.ID == "") == (erasure.Key == nil) || erasure.ID != "" && erasure.Topic != "" {
		return 0, fmt.Errorf("%w: an erasure needs either an id, or a key and perhaps its topic", ErrInvalid)
	}
	if erasure.ID != "" {
		if id, err = parseID(erasure.ID); err != nil {
			return 0, err
		}
	}
	// Half messages go first, since a commit moves them to the other table.
	err = o.walk(ctx, "half_message", erasure.Bulk, func(from, to pgtype.TID) error {
		count, err := o.deleteOrCount(ctx, erasure.DryRun, erasableHalvesIn, from, to, id, erasure.Key, erasure.Topic)
		total += count
		return err
	})
	if err != nil {
		return total, err
	}
	var ids []pgtype.UUID
	err = o.walk(ctx, "message", erasure.Bulk, func(from, to pgtype.TID) error {
		found, err := surveyValue[[]pgtype.UUID](ctx, o.db, erasableSQL, from, to, id, erasure.Key, erasure.Topic)
		ids = append(ids, found...)
		return err
	})
	if err != nil || erasure.DryRun {
		return total + len(ids), err
	}
	for chunk := range slices.Chunk(ids, maxTurnRows) {
		if err := o.eraseMessages(ctx, chunk); err != nil {
			return total, err
		}
		total += len(chunk)
	}
	return total, nil
}

func (o *Operator) deleteOrCount(ctx context.Context, dryRun bool, from string, args ...any) (count int, err error) {
	verb := map[bool]string{false: "DELETE", true: "SELECT"}[dryRun]
	err = o.db.decide(ctx, func(_ context.Context, tx *transaction) error {
		tx.queue(verb+from, args...).Exec(func(tag pgconn.CommandTag) error {
			count = int(tag.RowsAffected())
			return nil
		})
		return nil
	})
	return count, err
}

const erasedStrands = `ARRAY(SELECT DISTINCT @schema@.strand_of(topic, key, id) FROM @schema@.message WHERE id = ANY ($1::uuid[]))`

// The locks wait for turns in flight, and are taken in the order in which turns take them.
var eraseSteps = []string{
	`SELECT FROM @schema@.lane WHERE lane IN (SELECT @schema@.lane_of(unnest(` + erasedStrands + `))) ORDER BY lane FOR UPDATE`,
	`SELECT FROM @schema@.hold WHERE strand = ANY (` + erasedStrands + `) ORDER BY strand FOR UPDATE`,
	`SELECT (` + lockScheduleSQL + `), (` + lockParkingSQL + `), cardinality($1::uuid[])`,
	`UPDATE @schema@.hold h SET attempts = 0, last_error = NULL, retry_at = now() WHERE strand = ANY (` + erasedStrands + `)
        AND (SELECT id FROM @schema@.parked WHERE strand = h.strand ORDER BY position LIMIT 1) = ANY ($1)`,
	`DELETE FROM @schema@.scheduled WHERE id = ANY ($1::uuid[])`,
	`DELETE FROM @schema@.parked WHERE id = ANY ($1::uuid[])`,
	// A sent row goes after its message, as in a cleanup, so that the two cannot deadlock.
	`DELETE FROM @schema@.queue q WHERE id = ANY ($1::uuid[]) AND NOT EXISTS (SELECT FROM @schema@.receipted WHERE id = q.id OFFSET 0)`,
	`DELETE FROM @schema@.hold h WHERE strand = ANY (` + erasedStrands + `)
        AND NOT EXISTS (SELECT FROM @schema@.parked WHERE strand = h.strand OFFSET 0)`,
	// Only a finished message can be deleted, and its row in done goes with it.
	`INSERT INTO @schema@.done (id, seq, strand, outcome, attempts)
        SELECT id, 0, '', 'DISCARDED', 0 FROM @schema@.message m
        WHERE id = ANY ($1::uuid[]) AND NOT EXISTS (SELECT FROM @schema@.queue WHERE id = m.id OFFSET 0) ON CONFLICT DO NOTHING`,
	`DELETE FROM @schema@.message WHERE id = ANY ($1::uuid[])`,
}

func (o *Operator) eraseMessages(ctx context.Context, ids []pgtype.UUID) error {
	return o.db.decide(ctx, func(_ context.Context, tx *transaction) error {
		for _, step := range eraseSteps {
			tx.queue(step, ids)
		}
		return nil
	})
}
