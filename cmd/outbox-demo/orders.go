package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outboxrelay/outbox-relay/cmd/outbox-demo/internal/stage"
	"github.com/outboxrelay/outbox-relay/outbox"
)

const shopSQL = `
CREATE TABLE accounts (customer text PRIMARY KEY, balance integer CHECK (balance >= 0));
CREATE TABLE orders (id integer PRIMARY KEY, customer text, total integer);
INSERT INTO accounts VALUES ('customer-1', 100), ('customer-2', 100), ('customer-3', 100)`

type order struct {
	id       int
	customer string
	total    int
}

func (o order) event() string { return fmt.Sprintf(`{"order": %d, "total": %d}`, o.id, o.total) }

func placeOrders(ctx context.Context, out io.Writer) error {
	var s stage.Stage
	defer s.Close()
	if err := s.Start(ctx, out); err != nil {
		return err
	}
	if _, err := s.Pool.Exec(ctx, shopSQL); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nEach order writes its event first, then charges an account that began with 100:")
	for i, total := range []int{40, 70, 20, 45, 60, 95, 30, 25, 55} {
		o := order{id: i + 1, customer: fmt.Sprintf("customer-%d", i%3+1), total: total}
		err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error { return place(ctx, tx, o) })
		outcome := "committed"
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.ConstraintName == "accounts_balance_check" {
			outcome = "rolled back: the balance is too low"
		} else if err != nil {
			return err
		}
		fmt.Fprintf(out, "  order %d  %s  total %d  %s\n", o.id, o.customer, o.total, outcome)
	}
	if err := stage.Await(ctx, s.Pool, "the relay", `SELECT bool_and(status = 'SENT') FROM outbox.message_status`); err != nil {
		return err
	}
	return verify(ctx, &s, out)
}

func place(ctx context.Context, tx pgx.Tx, o order) error {
	if _, err := tx.Exec(ctx, `INSERT INTO orders VALUES ($1, $2, $3)`, o.id, o.customer, o.total); err != nil {
		return err
	}
	if _, err := outbox.Enqueue(ctx, tx, outbox.Message{Topic: "orders", Key: o.customer, Payload: []byte(o.event())}); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `UPDATE accounts SET balance = balance - $2 WHERE customer = $1`, o.customer, o.total)
	return err
}

// verify compares the stream with the orders table.
func verify(ctx context.Context, s *stage.Stage, out io.Writer) error {
	records, err := s.Broker.Read(ctx, "orders")
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "\nJetStream holds:")
	arrived, committed := map[string][]string{}, map[string][]string{}
	for _, record := range records {
		fmt.Fprintf(out, "  %s  %s  outbox-id %s\n", record.Key, record.Payload, record.Headers["outbox-id"])
		arrived[string(record.Key)] = append(arrived[string(record.Key)], string(record.Payload))
	}
	var o order
	rows, _ := s.Pool.Query(ctx, `SELECT id, customer, total FROM orders ORDER BY id`) // ForEachRow reports the error
	if _, err := pgx.ForEachRow(rows, []any{&o.id, &o.customer, &o.total}, func() error {
		committed[o.customer] = append(committed[o.customer], o.event())
		return nil
	}); err != nil {
		return err
	}
	if !maps.EqualFunc(arrived, committed, slices.Equal) {
		return fmt.Errorf("the stream holds %v, but the database %v", arrived, committed)
	}
	fmt.Fprintf(out, "\nVerified: all %d committed orders arrived, in order per customer, and no rolled-back one did.\n", len(records))
	return nil
}
