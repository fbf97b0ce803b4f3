// Command pgx stores an order and its events in one transaction, with pgx.
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/outbox"

	"example.com/producers/events"
)

func main() {
	if err := placeOrder(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func placeOrder(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		var id int64
		if err := tx.QueryRow(ctx, `INSERT INTO orders (total) VALUES (100) RETURNING id`).Scan(&id); err != nil {
			return err
		}
		_, err := outbox.Enqueue(ctx, tx, events.OrderPlaced(id)...)
		return err
	})
}
