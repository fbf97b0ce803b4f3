package compare

import (
	"context"
	"log"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-demo/internal/stage"
	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/schema"
	"github.com/outboxrelay/outbox-relay/relay/checkback"
)

const tablesSQL = `
CREATE TABLE orders (id text PRIMARY KEY);
CREATE TABLE journal (at timestamptz DEFAULT clock_timestamp(), cell text, event text)`

// Events that the comparison itself looks for.
const (
	consumed      = "CONSUMED"
	checkedPrefix = "check-back: "
	operatorActs  = "operator commits"
)

// journal is where every process writes what it sees, on one clock.
type journal struct{ pool *pgxpool.Pool }

func (j journal) note(ctx context.Context, cell, event string) {
	if err := j.write(ctx, cell, event); err != nil && ctx.Err() == nil {
		log.Printf("the timeline of %q lacks %q: %v", cell, event, err)
	}
}

func (j journal) write(ctx context.Context, cell, event string) error {
	_, err := j.pool.Exec(ctx, `INSERT INTO journal (cell, event) VALUES ($1, $2)`, cell, event)
	return err
}

func (j journal) await(ctx context.Context, cell, prefix string) error {
	return stage.Await(ctx, j.pool, cell+": "+prefix, `SELECT EXISTS (SELECT FROM journal WHERE cell = $1 AND starts_with(event, $2))`, cell, prefix)
}

// check is the checker of both kinds of half message: a transaction log with its fence.
func (j journal) check(ctx context.Context, transaction checkback.Transaction) (outbox.Decision, error) {
	decision := outbox.Unknown
	if !slices.ContainsFunc(scenarios, func(s scenario) bool { return s.Undecided && strings.HasPrefix(transaction.ID, s.Name) }) {
		fence, err := checkback.TransactionLog(j.pool, schema.Default)
		if err == nil {
			decision, err = fence(ctx, transaction)
		}
		if err != nil {
			return decision, err
		}
	}
	j.note(ctx, transaction.ID, checkedPrefix+decision.String())
	return decision, nil
}
