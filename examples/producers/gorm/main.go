// Command gorm stores an order and its events in one transaction, with GORM.
package main

import (
	"context"
	"log"
	"os"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/outboxrelay/outbox-relay/outbox"

	"example.com/producers/events"
)

type order struct {
	ID    int64
	Total int
}

func main() {
	if err := placeOrder(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func placeOrder(ctx context.Context) error {
	db, err := gorm.Open(postgres.Open(os.Getenv("DATABASE_URL")))
	if err != nil {
		return err
	}
	return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		placed := order{Total: 100}
		if err := tx.Create(&placed).Error; err != nil {
			return err
		}
		// Inside a transaction GORM's connection is a *sql.Tx, or wraps one when it prepares statements.
		_, err := outbox.EnqueueSQL(ctx, tx.Statement.ConnPool.(outbox.SQLTx), events.OrderPlaced(placed.ID)...)
		return err
	})
}
