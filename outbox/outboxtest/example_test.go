package outboxtest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/outboxrelay/outbox-relay/outbox"
	"github.com/outboxrelay/outbox-relay/outbox/outboxtest"
)

// The application's test, its transaction, and the code under test.
var (
	t          *testing.T
	tx         pgx.Tx
	placeOrder func(tx pgx.Tx, id int)
)

func ExampleIn() {
	placeOrder(tx, 42)
	outboxtest.In(t, tx).Require(outbox.Message{Topic: "orders", Key: "order-42", Payload: []byte(`{"total":100}`)})
}
