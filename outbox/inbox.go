package outbox

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// Beginner is a *pgxpool.Pool or a *pgx.Conn.
type Beginner interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// ProcessOnce runs handle and marks the message in one transaction, unless this consumer has
// marked it before. It reports whether handle took effect. Acknowledge the message whenever the
// error is nil.
func ProcessOnce(ctx context.Context, db Beginner, consumer, messageID string, handle func(pgx.Tx) error) (bool, error) {
	return defaultSchema.ProcessOnce(ctx, db, consumer, messageID, handle)
}

// ProcessOnceSQL is ProcessOnce for database/sql.
func ProcessOnceSQL(ctx context.Context, db *sql.DB, consumer, messageID string, handle func(*sql.Tx) error) (bool, error) {
	return defaultSchema.ProcessOnceSQL(ctx, db, consumer, messageID, handle)
}

// ProcessOnce is the package's ProcessOnce for this schema.
func (s Schema) ProcessOnce(ctx context.Context, db Beginner, consumer, messageID string, handle func(pgx.Tx) error) (first bool, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if first, err = s.markProcessed(ctx, pgxQuerier(tx), consumer, messageID); first {
			return handle(tx)
		}
		return err
	})
	return first && err == nil, err
}

// ProcessOnceSQL is the package's ProcessOnceSQL for this schema.
func (s Schema) ProcessOnceSQL(ctx context.Context, db *sql.DB, consumer, messageID string, handle func(*sql.Tx) error) (bool, error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return false, err
	}
	defer func() { _ = tx.Rollback() }() // it fails only after the commit
	first, err := s.markProcessed(ctx, sqlQuerier(tx), consumer, messageID)
	if !first {
		return false, err
	}
	if err = handle(tx); err == nil {
		err = tx.Commit()
	}
	return err == nil, err
}

func (s Schema) markProcessed(ctx context.Context, query querier, consumer, messageID string) (bool, error) {
	first, err := query.call(ctx, s.qualify("mark_processed"), consumer, messageID)
	return first == "true", err
}
