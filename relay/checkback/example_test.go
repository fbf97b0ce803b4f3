package checkback_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/relay/checkback"
)

// The application's own.
var (
	outboxPool    *pgxpool.Pool
	paymentStatus func(ctx context.Context, id string) (string, error)
)

// A checker in Go. It answers Rollback only where the payment can no longer succeed.
func Example() {
	checker := func(ctx context.Context, transaction checkback.Transaction) (outbox.Decision, error) {
		status, err := paymentStatus(ctx, transaction.ID)
		return map[string]outbox.Decision{"settled": outbox.Commit, "declined": outbox.Rollback}[status], err
	}
	service, err := checkback.New(checkback.Config{Pool: outboxPool, Groups: map[string]checkback.Group{"payments": {Checker: checker}}})
	if err != nil {
		log.Fatal(err)
	}
	service.Run(context.Background())
}
