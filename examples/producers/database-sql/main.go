// Command database-sql stores an order and its events in one transaction, with database/sql.
package main

import (
	"context"
	"database/sql"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/outboxrelay/outbox-relay/outbox"

	"example.com/producers/events"
)

func main() {
	if err := placeOrder(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func placeOrder(ctx context.Context) error {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after the commit it does nothing
	var id int64
	if err := tx.QueryRowContext(ctx, `INSERT INTO orders (total) VALUES (100) RETURNING id`).Scan(&id); err != nil {
		return err
	}
	if _, err := outbox.EnqueueSQL(ctx, tx, events.OrderPlaced(id)...); err != nil {
		return err
	}
	return tx.Commit()
}
