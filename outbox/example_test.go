package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/outbox"
)

// The application's own.
var (
	pool         *pgxpool.Pool
	sqlDB        *sql.DB
	charge       func(context.Context) error
	errNoBalance = errors.New("no balance")
)

func ExampleEnqueue() {
	ctx := context.Background()
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO orders (id, total) VALUES (42, 100)`); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Key: "order-42", Payload: []byte(`{"total": 100}`)})
		return err
	})
	if err != nil {
		log.Print("neither the order nor its event was stored: ", err)
	}
}

func ExampleEnqueueSQL() {
	ctx := context.Background()
	tx, err := sqlDB.BeginTx(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := outbox.EnqueueSQL(ctx, tx, outbox.Message{Topic: "customers", Key: "customer-7", Tombstone: true}); err != nil {
		log.Fatal(errors.Join(err, tx.Rollback()))
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}
}

func ExampleProducer_SendInTransaction() {
	producer := outbox.NewProducer(pool, "payments")
	outcome, err := producer.SendInTransaction(context.Background(), "order-42", func(ctx context.Context) (outbox.Decision, error) {
		switch err := charge(ctx); {
		case errors.Is(err, errNoBalance):
			return outbox.Rollback, err
		case err != nil:
			return outbox.Unknown, err // it may have gone through; a check-back finds out
		}
		return outbox.Commit, nil
	}, outbox.Message{Topic: "payments", Key: "order-42", Payload: []byte(`{"paid": 100}`)})
	log.Print(outcome.Decision, err)
}

func ExampleProcessOnce() {
	ctx, headers := context.Background(), map[string]string{"outbox-id": "0190d7a2-0000-7000-8000-000000000001"}
	_, err := outbox.ProcessOnce(ctx, pool, "billing", headers["outbox-id"], func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance - 100 WHERE id = 7`)
		return err
	})
	if err == nil {
		log.Print("done, now or before: acknowledge it")
	}
}
