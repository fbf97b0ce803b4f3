package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// One statement reads all the books at one moment.
const booksSQL = `
SELECT book, coalesce(ordered, 0), coalesce(booked, 0) FROM (
    SELECT 'events sent', (SELECT count(*) FROM shop.orders),
        (SELECT count(*) FROM outbox.message_status WHERE topic = $1 AND status = 'SENT')
    UNION ALL
    SELECT 'events under way', 0, (SELECT count(*) FROM outbox.message_status WHERE status NOT IN ('SENT', 'ROLLED_BACK'))
    UNION ALL
    SELECT 'product ' || product, (SELECT sum(quantity) FROM shop.orders o WHERE o.product = s.product), shipped FROM shop.stock s
    UNION ALL
    SELECT 'customer ' || customer, (SELECT sum(total) FROM shop.orders o WHERE o.customer = w.customer), opening - balance FROM shop.wallet w
    UNION ALL
    SELECT 'coupon ' || code, (SELECT count(*) FROM shop.orders WHERE coupon = code), redeemed FROM shop.coupon
    UNION ALL
    SELECT 'dead letters', (SELECT count(*) FROM shop.orders WHERE coupon <> '' AND coupon NOT IN (SELECT code FROM shop.coupon)),
        (SELECT count(*) FROM shop.dead_letter)
) books (book, ordered, booked)`

func reconcile(ctx context.Context, pool *pgxpool.Pool) error {
	rows, _ := pool.Query(ctx, booksSQL, ordersTopic) // CollectRows reports the error
	books, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Name            string
		Ordered, Booked int
	}])
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "BOOK\tBY THE ORDERS\tBOOKED")
	for _, book := range books {
		fmt.Fprintf(table, "%s\t%d\t%d\n", book.Name, book.Ordered, book.Booked)
		if book.Ordered != book.Booked {
			err = errors.New("the books differ; are the relay and all three consumers running?")
		}
	}
	if err == nil {
		fmt.Fprintln(table, "\nThe books agree.")
	}
	return err
}
