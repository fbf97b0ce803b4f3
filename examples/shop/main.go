// Command shop is an order service and three consumers, whose books agree whatever crashes.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed shop.sql
var tablesSQL string

// The names have no dots, which RocketMQ forbids.
const (
	ordersTopic     = "shop_orders"
	deadLetterTopic = "shop_dead_letters"
)

var errUsage = errors.New(`usage: shop setup | order COUNT | consume inventory|balance|coupons | reconcile
DATABASE_URL names the database, and SINK_URL the broker`)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, append(os.Args[1:], "", ""))
	stop()
	if err != nil {
		log.Fatal("shop: ", err)
	}
}

func run(ctx context.Context, args []string) error {
	if os.Getenv("DATABASE_URL") == "" {
		return errUsage
	}
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	switch verb, argument := args[0], args[1]; verb {
	case "setup":
		_, err := pool.Exec(ctx, tablesSQL)
		return err
	case "order":
		count, err := strconv.Atoi(argument)
		if err != nil {
			return fmt.Errorf("%q is not a number of orders", argument)
		}
		return placeOrders(ctx, pool, count)
	case "consume":
		return runConsumer(ctx, pool, os.Getenv("SINK_URL"), argument)
	case "reconcile":
		return reconcile(ctx, pool)
	}
	return errUsage
}
