package main

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/sinks"
)

const textbookSQL = `
CREATE TABLE outbox (
    id bigserial PRIMARY KEY, topic text NOT NULL, key text, payload bytea,
    status text NOT NULL DEFAULT 'PENDING', created_at timestamptz NOT NULL DEFAULT now(), sent_at timestamptz);
CREATE INDEX ON outbox (id) WHERE status = 'PENDING'`

// oneTable is the outbox of the textbooks. Each worker repeats step, through this project's sinks.
func oneTable(name string, workers int, step func(context.Context, *database, sinks.Sink, string) (int, error)) system {
	return system{
		name: name, ordered: workers == 1,
		install: func(ctx context.Context, db *database) error { return db.run(ctx, textbookSQL) },
		enqueue: func(ctx context.Context, tx pgx.Tx, messages ...outbox.Message) error {
			return insertEach(ctx, tx, `INSERT INTO outbox (topic, key, payload) VALUES ($1, $2, $3)`, messages)
		},
		start: func(ctx context.Context, db *database, to target) (*running, error) {
			sink, err := to.sink()
			if err != nil {
				return nil, err
			}
			return &running{drained: db.holds(`SELECT max(id) IS NULL FROM outbox WHERE status = 'PENDING'`), stop: background(ctx, func(ctx context.Context) error {
				defer sink.Close()
				var group errgroup.Group
				for range workers {
					group.Go(func() error {
						for {
							if sent, err := step(ctx, db, sink, to.topic); err != nil {
								return cmp.Or(ctx.Err(), err)
							} else if sent == 0 {
								time.Sleep(10 * time.Millisecond)
							}
						}
					})
				}
				return group.Wait()
			})}, nil
		},
	}
}

func insertEach(ctx context.Context, tx pgx.Tx, insert string, messages []outbox.Message) error {
	var batch pgx.Batch
	for _, message := range messages {
		batch.Queue(insert, message.Topic, message.Key, message.Payload)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

func readRows(rows pgx.Rows, topic string) ([]sinks.Message, error) {
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (sinks.Message, error) {
		var id int64
		message := sinks.Message{Topic: topic}
		err := row.Scan(&id, &message.Key, &message.Payload)
		message.ID = strconv.FormatInt(id, 10)
		message.DeliveryID = message.ID
		return message, err
	})
}

// textbook is that outbox at its best: it claims, marks and reads a large batch in one
// statement with a pinned plan, commits asynchronously, and gives up order for a second worker.
var textbook = oneTable("textbook, no order", 2, func(ctx context.Context, db *database, sink sinks.Sink, topic string) (sent int, err error) {
	const begin = `BEGIN; SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off`
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `
			UPDATE outbox SET status = 'SENT', sent_at = now() WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM outbox WHERE status = 'PENDING' ORDER BY id LIMIT 2000 FOR UPDATE SKIP LOCKED))
			RETURNING id, key, payload`)
		messages, err := readRows(rows, topic)
		if sent = len(messages); err != nil {
			return err
		}
		return publishAll(ctx, sink, messages, len(messages))
	})
	return sent, err
})

// rowByRow is the loop that most teams write.
var rowByRow = oneTable("row by row", 1, func(ctx context.Context, db *database, sink sinks.Sink, topic string) (int, error) {
	rows, _ := db.Query(ctx, `SELECT id, key, payload FROM outbox WHERE status = 'PENDING' ORDER BY id LIMIT 100`)
	messages, err := readRows(rows, topic)
	for i := 0; i < len(messages) && err == nil; i++ {
		if err = publishAll(ctx, sink, messages[i:i+1], 1); err == nil {
			_, err = db.Exec(ctx, `UPDATE outbox SET status = 'SENT', sent_at = now() WHERE id = $1`, messages[i].ID)
		}
	}
	return len(messages), err
})
